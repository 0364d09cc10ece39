# The command's arguments in order, and then any of its options.
arguments: [s3://rayflow/town/imagery, s3://rayflow/town/city]
dsm: s3://rayflow/town/heights.tif
roads: s3://rayflow/town/streets.osm.pbf
