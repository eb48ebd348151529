# Build from the repository's root: docker build -f deploy/Dockerfile -t streamgauge:0.2.0 .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY src src
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked && strip -o /streamgauge target/release/streamgauge && mkdir /state

# This base image has the C library and CA certificates, but no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /streamgauge /usr/local/bin/streamgauge
COPY --from=build --chown=65532:65532 /state /var/lib/streamgauge
USER 65532:65532
# The SQLite ledger and the spool are kept in the working directory.
WORKDIR /var/lib/streamgauge
VOLUME /var/lib/streamgauge
# The admin listener is not on loopback here, so it needs STREAMGAUGE_ADMIN_TOKEN.
ENV STREAMGAUGE_LISTEN=0.0.0.0:7400 STREAMGAUGE_ADMIN_LISTEN=0.0.0.0:7401
EXPOSE 7400 7401
ENTRYPOINT ["/usr/local/bin/streamgauge"]
CMD ["serve"]
