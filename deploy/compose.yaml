# A scheduler and workers on one machine. docs/deploy.md explains the variables.
name: tsde

x-node: &node
  image: tsde
  pull_policy: never
  # Must own the certificates, which have mode 600, and the data.
  user: ${TSDE_USER:?set TSDE_USER to your user and group ids, such as 1000:1000}
  init: true
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  scheduler:
    <<: *node
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [PYTHON, PINS]
    command:
      - dask
      - scheduler
      - --protocol=tls
      - --host=0.0.0.0
      - --port=8786
      - --no-dashboard
      - --dashboard-address=127.0.0.1:0
    environment:
      DASK_CONFIG: /run/secrets/scheduler.yaml
      AWS_EC2_METADATA_DISABLED: "true" # the scheduler must not obtain credentials
    secrets: [scheduler.yaml]
    ports: ["${TSDE_LISTEN:-127.0.0.1}:8786:8786"]

  worker:
    <<: *node
    command:
      - dask
      - worker
      - tls://scheduler:8786
      - --nthreads=${TSDE_THREADS:-2}
      # 1.0 is the container's full limit. Dask's default scales it by threads / host cores.
      - --memory-limit=${TSDE_MEMORY:-1.0}
      - --interface=eth0
      - --no-dashboard
      - --dashboard-address=127.0.0.1:0
    environment:
      DASK_CONFIG: /run/secrets/worker.yaml
      # A variable without a value is inherited from the shell, if set.
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL:
    secrets: [worker.yaml]
    volumes:
      # Mounted at the host's path, because tasks use the client's absolute paths.
      - type: bind
        source: ${TSDE_SHARED:?set TSDE_SHARED to the absolute path of a directory for stores}
        target: ${TSDE_SHARED}
    depends_on: [scheduler]
    deploy:
      replicas: ${TSDE_REPLICAS:-2}

secrets:
  scheduler.yaml:
    file: ${TSDE_CERTIFICATES:?set TSDE_CERTIFICATES to the absolute path of the certificates}/scheduler.yaml
  worker.yaml:
    file: ${TSDE_CERTIFICATES}/worker.yaml
