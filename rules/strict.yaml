# Only A2A 1.0, said in so many words, to agents whose cards conform and verify.
version: 1
extends: default
versions: ["1.0"]
findings:
  signature.missing: block
  signature.unverified: block
  card.nonconforming: block
  version.missing: block
