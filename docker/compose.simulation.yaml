# A 2-of-3 appliance with a SIMULATED enclave, for trying the images without SGX. It provides no security,
# so it publishes no port.
#
#   docker compose -f docker/compose.simulation.yaml up --build --detach
#   docker compose -f docker/compose.simulation.yaml run --rm client key create proposal.json
name: manyseal-simulation

x-manyseal: &manyseal
  build: {context: .., dockerfile: docker/Dockerfile, target: simulation}
  init: true
  cap_drop: [ALL]
  volumes: ["files:/var/lib/manyseal"]

x-shared-network: &shared-network
  <<: *manyseal
  network_mode: service:network
  depends_on: [host]

x-signer: &signer
  <<: *shared-network
  build: {context: .., dockerfile: docker/Dockerfile, target: signer}

services:
  postgres:
    image: postgres:17.6-bookworm@sha256:f3bd19c606e442c3d7bdfa8002e03fe260a1023351e0ea4598032022b68dd6e3
    user: postgres
    network_mode: service:network
    environment: {POSTGRES_USER: manyseal, POSTGRES_PASSWORD: simulation}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=manyseal]
      interval: 2s
      retries: 30

  prepare:
    <<: *manyseal
    command: demo --dir . --threshold 2 --signers 3 --prepare-for postgres://manyseal:simulation@localhost/manyseal

  # Owns the network namespace that the other services share, so that any of them can restart.
  network:
    <<: *manyseal
    entrypoint: [sleep, infinity]

  host:
    <<: *shared-network
    build: {context: .., dockerfile: docker/Dockerfile, target: host}
    command: host host.toml
    depends_on:
      postgres: {condition: service_healthy}
      prepare: {condition: service_completed_successfully}

  enclave:
    <<: *shared-network
    command: enclave --token-file enclave.token --simulated-platform platform.json

  signer-1:
    <<: *signer
    command: signer run --host http://localhost:8470 --dir signers/signer-1 --passphrase-file signers/signer-1.passphrase

  signer-2:
    <<: *signer
    command: signer run --host http://localhost:8470 --dir signers/signer-2 --passphrase-file signers/signer-2.passphrase

  signer-3:
    <<: *signer
    command: signer run --host http://localhost:8470 --dir signers/signer-3 --passphrase-file signers/signer-3.passphrase

  client:
    <<: *shared-network
    profiles: [client]
    environment: {MANYSEAL_CONFIG: client.toml}
    command: status

volumes:
  database:
  files:
