#!/usr/bin/env bash
# Score a cohort with the client, the scheduler and two workers each in a network namespace of its
# own, joined by a bridge and mutual TLS. Needs root, iproute2 and openssl.
#
#   sudo env PATH="$PWD/.venv/bin:$PATH" deploy/trials/namespaces.sh
set -euo pipefail
here=$(dirname "$(realpath "$0")")
source "$here/cohort.sh"
isolate "$@"

mount -t tmpfs none /run # where `ip netns` keeps its names
ip link add switch up type bridge
number=0
for host in scheduler worker-a worker-b client; do
    ip netns add $host
    ip link add $host up master switch type veth peer name eth0 netns $host
    ip -n $host address add 192.0.2.$((++number))/24 dev eth0
    ip -n $host link set eth0 up
    ip -n $host link set lo up
done

"$here/../make-keys.sh" keys
"$here/../make-keys.sh" strangers
tls=(--tls-ca-file=keys/tls.crt --tls-cert=keys/tls.crt --tls-key=keys/tls.key)
ip netns exec scheduler dask scheduler --protocol=tls --host=192.0.2.1 "${tls[@]}" \
    --scheduler-file=scheduler.json --dashboard-address=127.0.0.1:0 2>scheduler.log &
for host in worker-a worker-b; do
    OMP_NUM_THREADS=1 ip netns exec $host dask worker tls://192.0.2.1:8786 "${tls[@]}" \
        --nthreads=1 --no-dashboard --dashboard-address=127.0.0.1:0 2>$host.log &
done

render_cohort 6 1500
score=(ip netns exec client ki67dask score slides --scheduler scheduler.json)
"${score[@]}" --out namespaces "${tls[@]}"
same_as_local namespaces
grep -o 'Register worker addr: [^ ]*' scheduler.log

status=0
"${score[@]}" --out refused --tls-ca-file=keys/tls.crt \
    --tls-cert=strangers/tls.crt --tls-key=strangers/tls.key || status=$?
((status == 2))
echo "PASSED: a client with another certificate was refused."
