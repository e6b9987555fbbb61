_target_: fpzoo_bench.attacks.peers.torchattacks.TorchattacksAttack
label: torchattacks/${.name}
name: Square # a class in the library
options: {} # for its constructor: +attack.options.KEY=VALUE
stop_at_success: false
default_radius: # for attacks that need one
  l2: {small: 0.5, large: 5}
  linf: {small: 8/255, large: 0.05}
