# An OpenTelemetry Collector that receives the agent's push. Profiles are behind a feature gate:
#   otelcol --feature-gates service.profilesSupport --config collector.yaml
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "127.0.0.1:4317"}

# Put your back end here.
exporters:
  debug: {}

service:
  pipelines:
    profiles: {receivers: [otlp], exporters: [debug]}
  telemetry:
    metrics: {level: none}
