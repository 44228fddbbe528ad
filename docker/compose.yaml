# The host, the enclave and PostgreSQL on an SGX machine. docs/deployment.md gives the steps, and says
# what goes into .env and config/. Signers run elsewhere, on their owners' machines.
#
# The host, the enclave and AESM use the machine's network, because a PCCS listens on loopback only.
name: manyseal

x-service: &service
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: {core: 0}

services:
  postgres:
    <<: *service
    image: postgres:17.6-bookworm@sha256:f3bd19c606e442c3d7bdfa8002e03fe260a1023351e0ea4598032022b68dd6e3
    user: postgres
    environment:
      # Every commit waits while a new segment is written and flushed.
      POSTGRES_INITDB_ARGS: --wal-segsize=1
      POSTGRES_USER: manyseal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    # The host connects through the database's Unix socket.
    network_mode: none
    volumes: ["database:/var/lib/postgresql/data", "database-socket:/var/run/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=manyseal]
      interval: 2s
      retries: 30

  host:
    <<: *service
    build: {context: .., dockerfile: docker/Dockerfile, target: host}
    read_only: true
    volumes: ["./config/host:/etc/manyseal:ro", "database-socket:/var/run/postgresql"]
    network_mode: host
    depends_on:
      postgres: {condition: service_healthy}

  aesm:
    <<: *service
    build: {context: .., dockerfile: docker/Dockerfile, target: aesm}
    network_mode: host
    devices: [/dev/sgx_enclave, /dev/sgx_provision]
    group_add:
      - ${SGX_GID:?set it to the group id of /dev/sgx_enclave}
      - ${SGX_PROVISION_GID:?set it to the group id of /dev/sgx_provision}
    volumes:
      - aesm:/var/run/aesmd
      - qcnl-cache:/var/cache/qcnl
      - ./config/sgx_default_qcnl.conf:/etc/sgx_default_qcnl.conf:ro

  enclave:
    <<: *service
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: enclave
      secrets: [enclave_signing_key]
    read_only: true
    network_mode: host
    environment:
      MANYSEAL_ENCLAVE_TOKEN: ${MANYSEAL_ENCLAVE_TOKEN:?set it in docker/.env}
    devices: [/dev/sgx_enclave]
    group_add: ["${SGX_GID}"]
    volumes: ["aesm:/var/run/aesmd"]
    depends_on: [aesm]

volumes:
  aesm:
  database:
  database-socket:
  qcnl-cache:

secrets:
  enclave_signing_key:
    file: ./config/enclave-signing.pem
