preset: tuned
cell: {small: 1, large: 7}
mutations: {small: 20, large: 15}
flips: 10
rescale: 0.07
rbm_batch: 50
shared_bias: false
focus: 0.8
