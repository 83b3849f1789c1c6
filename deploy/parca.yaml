# Parca scrapes an agent that has `http`, `tls` and `token_file` set.
object_storage:
  bucket: {type: FILESYSTEM, config: {directory: ./data}}

scrape_configs:
  - job_name: profiler-agent
    scrape_interval: 10s
    scheme: https
    tls_config: {ca_file: /etc/parca/profiler-ca.pem}
    authorization: {credentials_file: /etc/parca/profiler-token}
    # Without a cursor, what falls between two scrapes is missed.
    params: {cursor: [parca]}
    static_configs:
      - targets: ["host.example:9099"]
    profiling_config:
      pprof_config:
        memory: {enabled: false}
        block: {enabled: false}
        goroutine: {enabled: false}
        mutex: {enabled: false}
