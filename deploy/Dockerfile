# From the top of a checkout:
#   docker build -f deploy/Dockerfile -t profiler .
#   docker run --privileged --pid host --cgroupns host -v /sys/fs/cgroup:/sys/fs/cgroup:ro \
#       -v /run/profiler:/run/profiler -v /var/lib/profiler:/var/lib/profiler profiler
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN make build

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/profiler-agent /source/target/release/profctl /usr/bin/
ENTRYPOINT ["profiler-agent"]
