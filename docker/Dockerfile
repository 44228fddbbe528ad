# Build from the repository's root, with --target host, signer, enclave, aesm or simulation.

# The image pins the C toolchain, and rustup pins the Rust toolchain. The enclave's measurement depends on both.
FROM rust:1.95.0-bookworm@sha256:6258907abe69656e41cd992e0b705cdcfabcbbe3db374f92ed2d47121282d4a1 AS source
ENV RUSTUP_TOOLCHAIN=1.100.1
RUN rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
WORKDIR /src
COPY . .

# Each role's binary has that role's command and the client's commands.
FROM source AS host-build
RUN cargo build --release --locked --package manyseal --no-default-features --features host

FROM source AS signer-build
RUN cargo build --release --locked --package manyseal --no-default-features --features signer

FROM source AS simulation-build
RUN cargo build --release --locked --package manyseal

FROM source AS enclave-build
RUN enclave/compile /out

FROM debian:12.12-slim@sha256:d5d3f9c23164ea16f31852f95bd5959aad1c5e854332fe00f7b3a20fcc9f635c AS runtime
COPY --from=source /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/manyseal
USER 10001:10001
WORKDIR /var/lib/manyseal
ENTRYPOINT ["manyseal"]

FROM runtime AS host
COPY --from=host-build /src/target/release/manyseal /usr/local/bin/
EXPOSE 8470
CMD ["host", "/etc/manyseal/host.toml"]

# Set MANYSEAL_URL, keep /var/lib/manyseal on a volume, and run `signer join` first.
FROM runtime AS signer
COPY --from=signer-build /src/target/release/manyseal /usr/local/bin/
ENV MANYSEAL_SIGNER_DIR=/var/lib/manyseal/signer \
    MANYSEAL_PASSPHRASE_FILE=/run/secrets/passphrase
CMD ["signer", "run"]

# Has every command, including the demo and the simulated enclave. It is not for production.
FROM runtime AS simulation
COPY --from=simulation-build /src/target/release/manyseal /usr/local/bin/

FROM gramineproject/gramine:1.9-noble@sha256:bdf2d0ef9bd09fa10684e14fbe822236df35708d58a852209c5f235842ecb6d7 AS gramine
# For the volume that holds AESM's socket.
RUN install -d -o 10001 -g 10001 /var/run/aesmd

# The measured stage. It installs nothing, so a rebuild depends on no package repository and on no key that expires.
FROM gramine AS enclave
WORKDIR /enclave
COPY --from=enclave-build /out/manyseal-enclave ./
COPY enclave/sign enclave/manyseal-enclave.manifest.template /opt/manyseal/
RUN --mount=type=secret,id=enclave_signing_key,required=true \
    /opt/manyseal/sign /enclave /run/secrets/enclave_signing_key > mrenclave.txt
USER 10001:10001
ENTRYPOINT ["gramine-sgx", "manyseal-enclave"]
CMD []

# Intel's AESM service, which generates the quotes. The service runs outside the enclave and is not measured.
FROM gramine AS aesm
# The library fetches the platform's certificate from the PCCS. The base image's copy of Intel's apt key expires, so
# the current key is fetched first, from the repository that the base image names. Gramine's repository is not needed.
# hadolint ignore=DL3008
RUN repository=$(grep -o 'https://[^ ]*' /etc/apt/sources.list.d/intel-sgx.list) \
    && curl -fsSLo /usr/share/keyrings/intel-sgx-deb.key "$repository/intel-sgx-deb.key" \
    && rm /etc/apt/sources.list.d/gramine.list \
    && apt-get update \
    && apt-get install -y --no-install-recommends libsgx-dcap-default-qpl \
    && rm -rf /var/lib/apt/lists/* \
    && mkdir -p /var/opt/aesmd /var/cache/qcnl \
    && chown -R 10001:10001 /var/opt/aesmd /var/cache/qcnl
# The private authority of a remote PCCS, if there is one, is added to the system's roots.
RUN --mount=type=bind,source=docker,target=/context \
    if [ -f /context/config/pccs-ca.crt ]; then \
        cp /context/config/pccs-ca.crt /usr/local/share/ca-certificates/ && update-ca-certificates; \
    fi
ENV AESM_PATH=/opt/intel/sgx-aesm-service/aesm \
    LD_LIBRARY_PATH=/opt/intel/sgx-aesm-service/aesm \
    AZDCAP_CACHE=/var/cache/qcnl
USER 10001:10001
WORKDIR /opt/intel/sgx-aesm-service/aesm
ENTRYPOINT ["/opt/intel/sgx-aesm-service/aesm/aesm_service", "--no-daemon", "--no-syslog"]
CMD []
