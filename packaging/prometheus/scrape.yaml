# For a Prometheus in the cluster whose service account may list and watch nodes.
# Each node needs `http.listen = "0.0.0.0:20259"`.
scrape_configs:
  - job_name: nodemend
    # With http.tls_certificate and http.tls_client_ca on the nodes:
    # scheme: https
    # tls_config: {ca_file: ca.crt, cert_file: prometheus.crt, key_file: prometheus.key}
    kubernetes_sd_configs:
      - role: node
    relabel_configs:
      - source_labels: [__meta_kubernetes_node_label_kubernetes_io_os]
        regex: windows
        action: drop
      # Discovery gives kubelet's port.
      - source_labels: [__address__]
        regex: '(.+):\d+'
        replacement: '${1}:20259'
        target_label: __address__
