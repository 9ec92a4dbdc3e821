#!/bin/sh
# Makes a CA and an audit key for replicas to share, in a new folder.
set -eu
folder=${1:?usage: make-keys.sh FOLDER}
umask 077
mkdir "$folder"
cd "$folder"
openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out ca-key.pem
# An empty configuration, since the system's would add a second basicConstraints.
openssl req -x509 -config /dev/null -key ca-key.pem -out ca.pem -days 1825 \
    -subj "/CN=cardgate CA $(openssl rand -hex 4)" \
    -addext basicConstraints=critical,CA:TRUE,pathlen:0 \
    -addext keyUsage=critical,keyCertSign,cRLSign \
    -addext subjectKeyIdentifier=hash
openssl genpkey -algorithm ED25519 -out audit-key.pem
openssl pkey -in audit-key.pem -pubout -out audit-key.pub.pem
chmod 644 ca.pem audit-key.pub.pem
