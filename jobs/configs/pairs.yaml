arguments: [city, s3://rayflow/town/city, s3://rayflow/town/street-panoramas, s3://rayflow/town/pairs]
gps_error: 10
