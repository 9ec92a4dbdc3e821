# Records what the default policy would block, and lets it pass.
# `cardgate policy suggest` then drafts a policy from the log.
version: 1
extends: default
mode: monitor
