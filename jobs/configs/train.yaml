arguments: [s3://rayflow/town/pairs, s3://rayflow/town/model]
config: jobs/configs/training/larger.yaml
workers: 2
