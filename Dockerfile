# The realtime-stream sample. compose.yaml runs it on three nodes.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUN_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
# Without Kafka, the program needs no OpenSSL.
RUN cargo build --release --locked -p realtime-stream

FROM ${RUN_IMAGE}
COPY --from=build /src/target/release/realtime-stream /usr/local/bin/
USER 65534
ENTRYPOINT ["realtime-stream"]
CMD ["consume", "--flow", "fleet"]
