# A larger street stage, for a GPU and thousands of pairs. It keeps the default satellite stage.
base: default
preset: compact
refiner: {steps: 2000, batch_size: 16}
generator: {steps: 40000, batch_size: 16, crop: [256, 256]}
end_to_end: {steps: 2000}
losses: {lpips: 5, gan: 1}
