arguments: [s3://rayflow/town/city, s3://rayflow/town/photos, s3://rayflow/town/found]
top: 5
