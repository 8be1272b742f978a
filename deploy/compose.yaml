# A scheduler and workers on one machine, with mutual TLS. From the repository's root:
#
#   deploy/make-keys.sh deploy/keys
#   export DATA=/path/to/study RUN_AS="$(id -u):$(id -g)"
#   docker compose -f deploy/compose.yaml up --build --detach --scale worker=4
#   docker compose -f deploy/compose.yaml run --rm client \
#       ki67dask score slides --out results --scheduler tls://scheduler:8786
#   docker compose -f deploy/compose.yaml down
#
# DATA is the working folder in every container. The client prints the dashboard's address.
# For a GPU worker too, put `--profile gpu` before `up` and `down`.
name: ki67dask

x-member: &member
  image: ki67dask
  pull_policy: never
  init: true
  user: ${RUN_AS:?set RUN_AS to your user and group, as in 1000:1000}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - { type: bind, source: "${DATA:?set DATA to the folder of slides and results}", target: /data }
    - { type: bind, source: ./keys, target: /etc/ki67dask, read_only: true }
  environment:
    DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
    DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /etc/ki67dask/tls.crt
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /etc/ki67dask/tls.crt
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /etc/ki67dask/tls.key
    DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /etc/ki67dask/tls.crt
    DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /etc/ki67dask/tls.key
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /etc/ki67dask/tls.crt
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /etc/ki67dask/tls.key

services:
  scheduler:
    <<: *member
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: >-
      dask scheduler --protocol=tls --host=scheduler --dashboard-address=:8787
      --preload=ki67dask.cluster.dashboard
    ports: ["127.0.0.1:8787:8787"]

  worker:
    <<: *member
    command: >-
      dask worker tls://scheduler:8786 --nthreads=1 --memory-limit=0
      --no-dashboard --dashboard-address=127.0.0.1:0
    depends_on: [scheduler]
    restart: on-failure

  gpu-worker:
    <<: *member
    profiles: [gpu]
    image: ki67dask:gpu
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: { TORCH_INDEX: "https://pypi.org/simple" }
    command: >-
      dask worker tls://scheduler:8786 --nthreads=8 --memory-limit=0
      --no-dashboard --dashboard-address=127.0.0.1:0 --resources=GPU=1
    depends_on: [scheduler]
    restart: on-failure
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  client:
    <<: *member
    profiles: [client]
    depends_on: [scheduler]
