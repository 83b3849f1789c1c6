# The agent needs no config. Each setting is shown with its default.
# Check a change with: profiler-agent --check-config
# Apply it with: systemctl reload profiler-agent

# Samples a second on each CPU, from 1 to 10000.
#frequency: 99

# Root and the members of socket_group can query the agent.
#socket: /run/profiler/agent.sock
#socket_group: profiler

# Where the history is kept, and how much of it. Single samples go first, and totals last.
#data_dir: /var/lib/profiler
#history: {max_age: 7d, max_size: 1 GiB}

# Profile only these processes and cgroups. With neither, every process is profiled.
#pids: []
#children: false
#cgroups: []

# Record waits of at least this length with their stacks, and find stalls of twice that length.
# Each process may report max_per_second unusual waits. Routine waits are thinned out.
#off_cpu: {enabled: true, threshold: 50ms, max_per_second: 100}

# Record calls that take at least their threshold, with their stacks. For example:
#   slow_calls:
#     - {functions: vfs_fsync_range, threshold: 100ms}
#     - {functions: "libc:getaddrinfo", threshold: 1s, unit: nginx, max_per_second: 10}
#slow_calls: []

# auto walks stacks in the kernel where it can. copy always walks them in the agent.
#unwind: auto

# The cap on the memory that collecting takes, at least 128 MiB. Most hosts need a small part of it.
#max_memory: 512 MiB

# The cap on unwind tables in the kernel.
#kernel_table_memory: 8 MiB

# Run on a kernel whose version has the bug by which sampling freezes the host.
#allow_unsafe_kernel: false

# Keep each process's command line, to tell namesakes apart. Command lines can hold secrets. They are never pushed.
#process_titles: false

# The names of pods are read from the directories pods and containers in this one.
#kubelet_logs: /var/log

# TCP listeners: gRPC for profctl, and HTTP for pprof scrapes and /metrics. There are none by default.
# Beyond loopback they take TLS, and a token or client certificates. For example:
#   grpc: 0.0.0.0:9443
#   http: 0.0.0.0:9099
#   tls: {cert_file: /etc/profiler/cert.pem, key_file: /etc/profiler/key.pem, client_ca_file: /etc/profiler/ca.pem}
#   token_file: /etc/profiler/token
#allow_insecure_listeners: false

# Send CPU profiles to other systems, and waits too with `waits: true`. For example:
#   push:
#     - {protocol: otlp, url: "https://collector.example:4317", labels: {deployment.environment.name: prod}}
#     - {protocol: pyroscope, url: "https://pyroscope.example", tenant: web, token_file: /etc/profiler/push-token}
#push: []

# error, warn, info or debug; text or json.
#log_level: info
#log_format: text
