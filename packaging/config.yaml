# Each key is a flag of `streamwatch serve`. After a change: systemctl restart streamwatch

# stall-after: 20s
# host: [llm.example.com]
# expected-ca: /etc/streamwatch/company-ca.pem
# cut-dead: false
# passive: false

# metrics: 127.0.0.1:9853
# web-config: /etc/streamwatch/web.yaml
# label: {pool: build}

# keep-days: 90
# keep-mb: 256
