arguments: [synthesis, s3://rayflow/town/pairs, s3://rayflow/town/scores]
model: s3://rayflow/town/model
