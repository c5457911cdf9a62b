# For the Dask operator's Helm chart: load operator_tls.py, and give it a client certificate.
kopfArgs:
  - --all-namespaces
  - /opt/tsde/operator_tls.py
extraEnv:
  - {name: DASK_CONFIG, value: /etc/tsde/operator.yaml}
  - {name: TSDE_NAMESPACE, value: tsde}
podSecurityContext:
  fsGroup: 1000
volumes:
  - name: code
    configMap: {name: tsde-operator}
  - name: tls
    secret: {secretName: tsde-operator-tls, defaultMode: 288} # r--r-----
  # Dask passes a key to OpenSSL through a temporary file, and the chart's root is read-only.
  - {name: scratch, emptyDir: {medium: Memory}}
volumeMounts:
  - {name: code, mountPath: /opt/tsde, readOnly: true}
  - {name: tls, mountPath: /etc/tsde, readOnly: true}
  - {name: scratch, mountPath: /tmp}
