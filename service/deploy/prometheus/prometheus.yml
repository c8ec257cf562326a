global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  # If the server has a key, add:  authorization: {credentials_file: FILE}
  - job_name: dropneck
    static_configs:
      - targets: ["dropneck:8000"]
