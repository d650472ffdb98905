# A scheduler, workers and an S3 server on one machine. See docs/cluster.md.
#
#   export S3_SECRET=$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up --build --detach
#   docker compose -f deploy/compose.yaml run --rm client \
#       geobatch submit /pipelines/global_harmonics.toml -o s3://stores/harmonics.zarr --wait
name: geobatch

x-geobatch: &geobatch
  image: geobatch
  pull_policy: never
  init: true
  environment:
    DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: minio-user
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET to a password for the S3 server}

services:
  scheduler:
    <<: *geobatch
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment: {}
    command: [dask, scheduler, --host, scheduler, --dashboard-address, ":8787"]
    # On loopback only: whoever reaches a scheduler can run code on its workers.
    ports: ["127.0.0.1:8786:8786", "127.0.0.1:8787:8787"]

  worker:
    <<: *geobatch
    command: [dask, worker, --nthreads, "2", --memory-limit, 2GiB]
    depends_on: [scheduler, s3]
    restart: unless-stopped
    deploy:
      replicas: 2

  s3:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A folder that is there at the start becomes a bucket.
    entrypoint: [sh, -c, mkdir -p /data/stores && exec minio server /data]
    environment:
      MINIO_ROOT_USER: minio-user
      MINIO_ROOT_PASSWORD: ${S3_SECRET:?set S3_SECRET to a password for the S3 server}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["stores:/data"]

  client:
    <<: *geobatch
    profiles: [client]
    volumes: ["../pipelines:/pipelines:ro"]

volumes:
  stores:
