# From the checkout's root: docker build -f deploy/Dockerfile -t REGISTRY/trimtab:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin trimtab && cp target/release/trimtab /trimtab

FROM debian:bookworm-slim
# Group 0 may write the home, so that any user id works, as OpenShift requires.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --gid 0 --no-log-init --home-dir /var/lib/trimtab trimtab \
    && install -d -o 65532 -g 0 -m 0770 /var/lib/trimtab
COPY --from=build /trimtab /usr/local/bin/trimtab
# A number, or Kubernetes cannot tell that it is not root.
USER 65532
WORKDIR /var/lib/trimtab
ENTRYPOINT ["trimtab"]
CMD ["--help"]
