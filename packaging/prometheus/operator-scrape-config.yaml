# scrape.yaml for the Prometheus Operator. Add the labels that your Prometheus's scrapeConfigSelector asks for.
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata:
  name: nodemend
spec:
  kubernetesSDConfigs:
    - role: Node
  relabelings:
    - sourceLabels: [__meta_kubernetes_node_label_kubernetes_io_os]
      regex: windows
      action: drop
    # Discovery gives kubelet's port.
    - sourceLabels: [__address__]
      regex: '(.+):\d+'
      replacement: '${1}:20259'
      targetLabel: __address__
    # The alert rules know the job by this name.
    - replacement: nodemend
      targetLabel: job
