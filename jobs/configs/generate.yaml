arguments: [s3://rayflow/town/city, s3://rayflow/town/panoramas]
spacing: 10
seed: 0
