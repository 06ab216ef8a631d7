FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Without the mock BMCs and the demo, which a cluster does not need.
RUN cargo build --release --locked --no-default-features

FROM debian:bookworm-slim
# Hetzner's Robot is verified against the public authorities.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/powerhand /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["powerhand"]
