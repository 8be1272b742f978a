#!/usr/bin/env bash
# Make a cluster's key and certificate in a new folder. Whoever can read them can run code on it.
#
#   deploy/make-keys.sh FOLDER
#
# The certificate is its own authority, and serves the scheduler, the workers and the client.
set -euo pipefail
folder=${1:?usage: make-keys.sh FOLDER}

umask 077
mkdir -- "$folder"
cd -- "$folder"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 \
    -subj /CN=ki67dask -keyout tls.key -out tls.crt
