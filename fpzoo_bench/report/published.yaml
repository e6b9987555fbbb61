# The figures that the two papers print, in their tables' order. Times are in seconds.
# A row is: attack, settings beside its hparams=paper values, dataset, model, and the figures
# for each of the table's `targeted` values. `show` names the columns that identify a row.

table1:
  title: "FP-ZOO table 1: the exploration ratio, untargeted"
  show: [epsilon, n, L, schedule, dataset, model]
  metrics: [success, rms, time, queries]
  targeted: [false]
  rows:
    - [fpzoo, {epsilon: 0.1, n: 16, L: 8, schedule: constant}, cifar10, vgg16, ["94.8%", "0.05 ± 0.03", "25.74 ± 32.39", "1801.82 ± 2267.3"]]
    - [fpzoo, {epsilon: 0.1, n: 16, L: 8, schedule: constant}, cifar10, resnet20, ["83.2%", "0.05 ± 0.03", "4.46 ± 13.17", "312.63 ± 921.9"]]
    - [fpzoo, {epsilon: 0.1, n: 16, L: 8, schedule: constant}, cifar100, vgg16, ["97.6%", "0.05 ± 0.03", "6.55 ± 16.22", "458.57 ± 1135.4"]]
    - [fpzoo, {epsilon: 0.1, n: 16, L: 8, schedule: constant}, cifar100, resnet20, ["99.2%", "0.04 ± 0.02", "0.31 ± 3.16", "21.78 ± 221.2"]]
    - [fpzoo, {epsilon: 0.25, n: 16, L: 8, schedule: constant}, cifar10, vgg16, ["93.7%", "0.05 ± 0.03", "26.09 ± 49.42", "21.78 ± 221.2"]]
    - [fpzoo, {epsilon: 0.25, n: 16, L: 8, schedule: constant}, cifar10, resnet20, ["82.9%", "0.05 ± 0.03", "4.21 ± 12.33", "294.76 ± 863.1"]]
    - [fpzoo, {epsilon: 0.25, n: 16, L: 8, schedule: constant}, cifar100, vgg16, ["97.4%", "0.04 ± 0.02", "6.56 ± 16.01", "459.21 ± 1120.7"]]
    - [fpzoo, {epsilon: 0.25, n: 16, L: 8, schedule: constant}, cifar100, resnet20, ["99.2%", "0.04 ± 0.02", "0.29 ± 2.59", "20.39 ± 181.3"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: constant}, cifar10, vgg16, ["91.7%", "0.05 ± 0.03", "26.5 ± 34.4", "1855.29 ± 2408.2"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: constant}, cifar10, resnet20, ["82.8%", "0.05 ± 0.03", "4.42 ± 12.65", "309.47 ± 885.5"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: constant}, cifar100, vgg16, ["97.1%", "0.04 ± 0.02", "6.86 ± 16.28", "480.25 ± 1139.6"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: constant}, cifar100, resnet20, ["99.2%", "0.04 ± 0.02", "0.29 ± 2.6", "20.3 ± 182.5"]]

table2:
  title: "FP-ZOO table 2: schedules for the exploration ratio, untargeted"
  show: [epsilon, n, L, schedule, dataset, model]
  metrics: [success, rms, time, queries]
  targeted: [false]
  rows:
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: constant}, cifar10, vgg16, ["91.7%", "0.05 ± 0.03", "26.5 ± 34.4", "1855.29 ± 2408.2"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: constant}, cifar10, resnet20, ["82.8%", "0.05 ± 0.03", "4.42 ± 12.65", "309.47 ± 885.5"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: constant}, cifar100, vgg16, ["97.1%", "0.04 ± 0.02", "6.86 ± 16.28", "480.25 ± 1139.6"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: constant}, cifar100, resnet20, ["99.2%", "0.04 ± 0.02", "0.29 ± 2.6", "20.3 ± 182.5"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: linear}, cifar10, vgg16, ["93.5%", "0.05 ± 0.03", "26.77 ± 34.08", "1873.9 ± 2385.6"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: linear}, cifar10, resnet20, ["83.2%", "0.05 ± 0.03", "4.86 ± 14.4", "340.2 ± 1008.9"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: linear}, cifar100, vgg16, ["97.3%", "0.04 ± 0.02", "6.91 ± 16.46", "483.7 ± 1152.2"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: linear}, cifar100, resnet20, ["99.2%", "0.03 ± 0.02", "0.31 ± 3.18", "21.7 ± 222.6"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: exponential}, cifar10, vgg16, ["93.2%", "0.05 ± 0.03", "26.89 ± 34.38", "1882.3 ± 2406.6"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: exponential}, cifar10, resnet20, ["83.2%", "0.05 ± 0.03", "4.78 ± 13.74", "334.6 ± 961.8"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: exponential}, cifar100, vgg16, ["97.4%", "0.05 ± 0.03", "7.08 ± 17.08", "495.6 ± 1195.6"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: exponential}, cifar100, resnet20, ["99.2%", "0.04 ± 0.02", "0.27 ± 2.21", "18.9 ± 154.7"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: cosine}, cifar10, vgg16, ["93.7%", "0.05 ± 0.03", "26.48 ± 34.83", "1853.6 ± 2438.1"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: cosine}, cifar10, resnet20, ["83.2%", "0.05 ± 0.03", "5.29 ± 16.91", "391.3 ± 1183.7"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: cosine}, cifar100, vgg16, ["97.4%", "0.04 ± 0.02", "7.01 ± 16.76", "490.7 ± 1173.2"]]
    - [fpzoo, {epsilon: 0.5, n: 16, L: 8, schedule: cosine}, cifar100, resnet20, ["99.2%", "0.04 ± 0.02", "0.29 ± 2.61", "20.3 ± 182.7"]]

table3:
  title: "FP-ZOO table 3: patches an iteration, untargeted"
  show: [epsilon, n, L, schedule, dataset, model]
  metrics: [success, rms, time, queries]
  targeted: [false]
  rows:
    - [fpzoo, {epsilon: 0.1, n: 16, L: 8, schedule: constant}, cifar10, vgg16, ["94.8%", "0.05 ± 0.03", "25.74 ± 32.39", "1801.82 ± 2267.3"]]
    - [fpzoo, {epsilon: 0.1, n: 16, L: 8, schedule: constant}, cifar10, resnet20, ["83.2%", "0.05 ± 0.03", "4.46 ± 13.17", "312.63 ± 921.9"]]
    - [fpzoo, {epsilon: 0.1, n: 16, L: 8, schedule: constant}, cifar100, vgg16, ["97.6%", "0.05 ± 0.03", "6.55 ± 16.22", "458.57 ± 1135.4"]]
    - [fpzoo, {epsilon: 0.1, n: 16, L: 8, schedule: constant}, cifar100, resnet20, ["99.2%", "0.04 ± 0.02", "0.31 ± 3.16", "21.78 ± 221.2"]]
    - [fpzoo, {epsilon: 0.1, n: 32, L: 8, schedule: constant}, cifar10, vgg16, ["98.6%", "0.06 ± 0.03", "24.22 ± 33.85", "968.8 ± 1354.8"]]
    - [fpzoo, {epsilon: 0.1, n: 32, L: 8, schedule: constant}, cifar10, resnet20, ["85.9%", "0.07 ± 0.03", "4.69 ± 14.23", "187.6 ± 569.2"]]
    - [fpzoo, {epsilon: 0.1, n: 32, L: 8, schedule: constant}, cifar100, vgg16, ["99.2%", "0.06 ± 0.03", "5.57 ± 17.61", "222.8 ± 704.4"]]
    - [fpzoo, {epsilon: 0.1, n: 32, L: 8, schedule: constant}, cifar100, resnet20, ["99.4%", "0.05 ± 0.03", "0.29 ± 3.85", "11.6 ± 154.7"]]

table4:
  title: "FP-ZOO table 4: margin, penalty weight and learning rate, untargeted"
  show: [kappa, c, lr, dataset, model]
  metrics: [success, rms, time, queries]
  targeted: [false]
  rows:
    - [fpzoo, {kappa: 0, c: 0.01, lr: 0.1}, cifar10, vgg16, ["94.8%", "0.05 ± 0.03", "25.74 ± 32.39", "1801.82 ± 2267.3"]]
    - [fpzoo, {kappa: 0.1, c: 0.01, lr: 0.1}, cifar10, vgg16, ["91.3%", "0.04 ± 0.01", "33.65 ± 41.74", "2457.36 ± 2981.8"]]
    - [fpzoo, {kappa: 0.2, c: 0.01, lr: 0.1}, cifar10, vgg16, ["73.6%", "0.04 ± 0.01", "39.95 ± 44.78", "2804.7 ± 3232.5"]]
    - [fpzoo, {kappa: 0, c: 0.1, lr: 0.1}, cifar10, vgg16, ["100%", "0.06 ± 0.01", "6.01 ± 6.83", "426.35 ± 486.15"]]
    - [fpzoo, {kappa: 0, c: 0.5, lr: 0.1}, cifar10, vgg16, ["100%", "0.06 ± 0.02", "1.75 ± 1.84", "123.65 ± 131.25"]]
    - [fpzoo, {kappa: 0, c: 0.01, lr: 0.01}, cifar10, vgg16, ["54.7%", "0.01 ± 0.01", "27.38 ± 40.77", "1968.6 ± 2936.88"]]
    - [fpzoo, {kappa: 0, c: 0.01, lr: 0.001}, cifar10, vgg16, ["32.4%", "0.01 ± 0.01", "67.45 ± 55.28", "3784.1 ± 4781.36"]]

table5:
  title: "FP-ZOO table 5: black-box attacks on CIFAR, untargeted"
  show: [attack, settings, dataset, model]
  metrics: [success, rms, time, queries]
  targeted: [false]
  rows:
    - [fpzoo, {n: 16}, cifar10, vgg16, ["94.8%", "0.05 ± 0.03", "25.74 ± 32.39", "1801.82 ± 2267.3"]]
    - [fpzoo, {n: 16}, cifar10, resnet20, ["83.2%", "0.05 ± 0.03", "4.46 ± 13.17", "312.63 ± 921.9"]]
    - [fpzoo, {n: 16}, cifar100, vgg16, ["97.6%", "0.05 ± 0.03", "6.55 ± 16.22", "458.57 ± 1135.4"]]
    - [fpzoo, {n: 16}, cifar100, resnet20, ["99.2%", "0.04 ± 0.02", "0.31 ± 3.16", "21.78 ± 221.2"]]
    - [fpzoo, {n: 32}, cifar10, vgg16, ["98.6%", "0.06 ± 0.03", "24.22 ± 33.85", "968.8 ± 1354.8"]]
    - [fpzoo, {n: 32}, cifar10, resnet20, ["85.9%", "0.07 ± 0.03", "4.69 ± 14.23", "187.6 ± 569.2"]]
    - [fpzoo, {n: 32}, cifar100, vgg16, ["99.1%", "0.06 ± 0.03", "5.57 ± 17.61", "222.8 ± 704.4"]]
    - [fpzoo, {n: 32}, cifar100, resnet20, ["99.4%", "0.05 ± 0.03", "0.29 ± 3.85", "11.6 ± 154.7"]]
    - [zoo, {coordinates: 128}, cifar10, vgg16, ["76.7%", "0.02 ± 0.01", "28.66 ± 43.26", "1862.94 ± 2811.9"]]
    - [zoo, {coordinates: 128}, cifar10, resnet20, ["77.0%", "0.02 ± 0.01", "8.12 ± 6.85", "527.81 ± 445.25"]]
    - [zoo, {coordinates: 128}, cifar100, vgg16, ["93.4%", "0.02 ± 0.01", "10.57 ± 49.22", "687.05 ± 3199.3"]]
    - [zoo, {coordinates: 128}, cifar100, resnet20, ["99.0%", "0.02 ± 0.01", "1.11 ± 0.62", "75.15 ± 40.3"]]
    - [zoo, {coordinates: 256}, cifar10, vgg16, ["85.0%", "0.02 ± 0.01", "27.98 ± 60.46", "1119.25 ± 2417.4"]]
    - [zoo, {coordinates: 256}, cifar10, resnet20, ["77.1%", "0.02 ± 0.01", "7.60 ± 4.81", "304.97 ± 192.4"]]
    - [zoo, {coordinates: 256}, cifar100, vgg16, ["94.5%", "0.02 ± 0.01", "9.08 ± 23.82", "363.21 ± 952.8"]]
    - [zoo, {coordinates: 256}, cifar100, resnet20, ["99.0%", "0.02 ± 0.01", "1.10 ± 0.51", "44.37 ± 20.4"]]
    - [simba, {step_size: 0.2}, cifar10, vgg16, ["100%", "0.08 ± 0.05", "1.70 ± 2.05", "449.51 ± 533.7"]]
    - [simba, {step_size: 0.2}, cifar10, resnet20, ["95.2%", "0.05 ± 0.03", "0.8 ± 0.63", "208.37 ± 163.8"]]
    - [simba, {step_size: 0.2}, cifar100, vgg16, ["100%", "0.04 ± 0.02", "0.73 ± 3.26", "189.82 ± 847.6"]]
    - [simba, {step_size: 0.2}, cifar100, resnet20, ["99.8%", "0.03 ± 0.02", "0.42 ± 0.53", "109.27 ± 137.8"]]

table6:
  title: "FP-ZOO table 6: black-box attacks on CIFAR, targeted"
  show: [attack, settings, dataset, model]
  metrics: [success, rms, time, queries]
  targeted: [true]
  rows:
    - [fpzoo, {n: 16}, cifar10, vgg16, ["55.3%", "0.30 ± 0.18", "53.19 ± 78.51", "3723.36 ± 5195.7"]]
    - [fpzoo, {n: 16}, cifar10, resnet20, ["79.5%", "0.33 ± 0.19", "47.00 ± 65.17", "3290.12 ± 4561.9"]]
    - [fpzoo, {n: 16}, cifar100, vgg16, ["54.8%", "0.39 ± 0.21", "68.20 ± 98.73", "4774.65 ± 6911.1"]]
    - [fpzoo, {n: 16}, cifar100, resnet20, ["89.1%", "0.47 ± 0.24", "32.84 ± 48.10", "2298.83 ± 3367.5"]]
    - [zoo, {coordinates: 128}, cifar10, vgg16, ["64.0%", "0.25 ± 0.16", "44.63 ± 65.98", "2900.95 ± 4288.7"]]
    - [zoo, {coordinates: 128}, cifar10, resnet20, ["67.4%", "0.19 ± 0.12", "42.58 ± 61.22", "2767.73 ± 3979.3"]]
    - [zoo, {coordinates: 128}, cifar100, vgg16, ["73.0%", "0.33 ± 0.23", "57.23 ± 80.95", "3719.95 ± 5261.75"]]
    - [zoo, {coordinates: 128}, cifar100, resnet20, ["98.9%", "0.15 ± 0.08", "26.32 ± 39.32", "1710.82 ± 2555.8"]]
    - [simba, {step_size: 0.2}, cifar10, vgg16, ["97.8%", "0.12 ± 0.07", "5.08 ± 10.71", "1320.85 ± 2784.6"]]
    - [simba, {step_size: 0.2}, cifar10, resnet20, ["100%", "0.07 ± 0.03", "1.34 ± 7.67", "348.47 ± 1994.2"]]
    - [simba, {step_size: 0.2}, cifar100, vgg16, ["98.6%", "0.13 ± 0.07", "6.99 ± 15.28", "1817.43 ± 3972.8"]]
    - [simba, {step_size: 0.2}, cifar100, resnet20, ["100%", "0.07 ± 0.03", "1.89 ± 8.41", "491.46 ± 2186.6"]]

table7:
  title: "FP-ZOO table 7: black-box attacks on ImageNet"
  show: [attack, model]
  metrics: [success, rms, time, queries]
  targeted: [false, true]
  rows:
    - [fpzoo, {}, imagenet, resnet50, ["97.0%", "0.02", "16.62", "551.3"], ["10%", "0.04", "212.08", "4453.68"]]
    - [fpzoo, {}, imagenet, inception_v3, ["79.0%", "0.02", "57.62", "1358.07"], ["2%", "0.01", "284.04", "5964.84"]]
    - [fpzoo, {}, imagenet, densenet121, ["100%", "0.01", "32.87", "833.28"], ["20%", "0.09", "296.94", "6235.74"]]
    - [zoo, {}, imagenet, resnet50, ["95.0%", "0.01", "27.50", "498.6"], ["11%", "0.04", "200.68", "6362.4"]]
    - [zoo, {}, imagenet, inception_v3, ["76.0%", "0.01", "64.67", "1728.6"], ["2%", "0.01", "246.46", "8521.2"]]
    - [zoo, {}, imagenet, densenet121, ["100%", "0.01", "39.68", "986.1"], ["20%", "0.05", "267.53", "8908.2"]]
    - [simba, {}, imagenet, resnet50, ["100%", "0.01", "9.87", "888.3"], ["74%", "0.04", "115.53", "5755.2"]]
    - [simba, {}, imagenet, inception_v3, ["92%", "0.01", "29.42", "2647.8"], ["55%", "0.05", "238.04", "8168.4"]]
    - [simba, {}, imagenet, densenet121, ["100%", "0.01", "12.92", "1162.8"], ["82%", "0.04", "299.50", "9137.6"]]

table8:
  title: "FP-ZOO table 8: adversarially trained models, untargeted"
  show: [attack, model]
  metrics: [success, rms, time, queries]
  targeted: [false]
  datasets: [] # no other model stands in
  rows:
    - [fpzoo, {}, imagenet, robust_resnet50, ["94.74%", "0.04", "61.42", "2072.47"]]
    - [fpzoo, {}, imagenet, robust_vit, ["91.46%", "0.02", "192.4", "3082.88"]]
    - [zoo, {}, imagenet, robust_resnet50, ["93.35%", "0.03", "367.3", "2235.61"]]
    - [zoo, {}, imagenet, robust_vit, ["90.84%", "0.01", "851.5", "3267.05"]]

table9:
  title: "FP-ZOO table 9: beside white-box attacks"
  show: [attack, dataset, model]
  metrics: [success, rms, time]
  targeted: [false, true]
  rows:
    - [fpzoo, {}, cifar10, vgg16, ["94.8%", "0.05 ± 0.03", "25.74 ± 32.39"], ["55.3%", "0.30 ± 0.18", "53.19 ± 78.51"]]
    - [fpzoo, {}, cifar10, resnet20, ["83.2%", "0.05 ± 0.03", "4.46 ± 13.17"], ["79.5%", "0.33 ± 0.19", "47.00 ± 65.17"]]
    - [fpzoo, {}, cifar100, vgg16, ["97.6%", "0.05 ± 0.03", "6.55 ± 16.22"], ["54.8%", "0.39 ± 0.21", "68.20 ± 98.73"]]
    - [fpzoo, {}, cifar100, resnet20, ["99.2%", "0.04 ± 0.02", "0.31 ± 3.16"], ["89.1%", "0.47 ± 0.24", "32.84 ± 48.10"]]
    - [fpzoo, {}, imagenet, resnet50, ["97.0%", "0.02", "16.62"], ["10%", "0.04", "212.08"]]
    - [fpzoo, {}, imagenet, inception_v3, ["79.0%", "0.02", "57.62"], ["2%", "0.01", "284.04"]]
    - [fpzoo, {}, imagenet, densenet121, ["100%", "0.01", "32.87"], ["20%", "0.09", "296.94"]]
    - [bim, {}, cifar10, vgg16, ["100%", "0.03 ± 0.01", "0.03 ± 0.07"], ["98.6%", "0.08 ± 0.05", "0.59 ± 0.46"]]
    - [bim, {}, cifar10, resnet20, ["100%", "0.01 ± 0.01", "0.02 ± 0.07"], ["100%", "0.02 ± 0.01", "0.03 ± 0.07"]]
    - [bim, {}, cifar100, vgg16, ["100%", "0.01 ± 0.01", "0.02 ± 0.07"], ["100%", "0.06 ± 0.03", "0.33 ± 0.12"]]
    - [bim, {}, cifar100, resnet20, ["100%", "0.01 ± 0.01", "0.02 ± 0.07"], ["100%", "0.02 ± 0.01", "0.03 ± 0.07"]]
    - [bim, {}, imagenet, resnet50, ["100%", "0.01", "0.03"], ["100%", "0.02", "0.07"]]
    - [bim, {}, imagenet, inception_v3, ["100%", "0.01", "0.06"], ["100%", "0.03", "0.29"]]
    - [bim, {}, imagenet, densenet121, ["100%", "0.01", "0.06"], ["100%", "0.01", "0.15"]]
    - [cw, {}, cifar10, vgg16, ["100%", "0.72 ± 0.37", "0.05 ± 0.03"], ["97.1%", "0.72 ± 0.24", "0.71 ± 0.13"]]
    - [cw, {}, cifar10, resnet20, ["100%", "0.72 ± 0.37", "0.03 ± 0.02"], ["99.7%", "0.72 ± 0.24", "0.17 ± 0.08"]]
    - [cw, {}, cifar100, vgg16, ["100%", "0.76 ± 0.38", "0.02 ± 0.01"], ["93.9%", "0.74 ± 0.25", "1.08 ± 0.27"]]
    - [cw, {}, cifar100, resnet20, ["100%", "0.76 ± 0.38", "0.02 ± 0.01"], ["97.9%", "0.75 ± 0.25", "0.37 ± 0.12"]]
    - [cw, {}, imagenet, resnet50, ["100%", "0.91", "0.05"], ["99%", "0.91", "0.41"]]
    - [cw, {}, imagenet, inception_v3, ["100%", "0.91", "0.14"], ["99%", "0.91", "1.95"]]
    - [cw, {}, imagenet, densenet121, ["100%", "0.91", "0.13"], ["99%", "0.91", "0.75"]]

table10:
  title: "FP-ZOO table 10: perceptual similarity, untargeted"
  show: [attack, dataset, model]
  metrics: [ssim, psnr]
  targeted: [false]
  rows:
    - [fpzoo, {}, cifar10, vgg16, ["0.9872 ± 0.01", "39.0716 ± 2.84"]]
    - [fpzoo, {}, cifar10, resnet20, ["0.9893 ± 0.01", "38.5179 ± 3.29"]]
    - [fpzoo, {}, cifar100, vgg16, ["0.9861 ± 0.01", "37.4322 ± 2.84"]]
    - [fpzoo, {}, cifar100, resnet20, ["0.9897 ± 0.01", "38.4767 ± 4.37"]]
    - [fpzoo, {}, imagenet, resnet50, ["0.9855 ± 0.01", "46.7347 ± 4.43"]]
    - [fpzoo, {}, imagenet, inception_v3, ["0.9786 ± 0.01", "43.6731 ± 2.69"]]
    - [fpzoo, {}, imagenet, densenet121, ["0.9923 ± 0.01", "48.2188 ± 2.27"]]
    - [zoo, {}, cifar10, vgg16, ["0.9983 ± 0.01", "47.4745 ± 1.60"]]
    - [zoo, {}, cifar10, resnet20, ["0.9959 ± 0.01", "45.4766 ± 2.05"]]
    - [zoo, {}, cifar100, vgg16, ["0.9964 ± 0.01", "45.3336 ± 4.76"]]
    - [zoo, {}, cifar100, resnet20, ["0.9977 ± 0.01", "45.3974 ± 2.23"]]
    - [zoo, {}, imagenet, resnet50, ["0.9962 ± 0.01", "52.1950 ± 4.68"]]
    - [zoo, {}, imagenet, inception_v3, ["0.9888 ± 0.01", "46.5975 ± 3.08"]]
    - [zoo, {}, imagenet, densenet121, ["0.9981 ± 0.01", "54.5722 ± 2.67"]]

lmoa_table1:
  title: "LMOA table 1: classes and confidences before and after the attack"
  images: # model, then the class and its confidence before and after
    - [resnet101, Vulture, 62.05%, Kite, 52.37%]
    - [resnet101, Hotdog, 95.69%, Cucumber, 47.46%]
    - [resnet101, Street sign, 50.28%, Shopping cart, 57.47%]
    - [resnet101, Wolf spider, 92.69%, Tarantula, 51.47%]
    - [resnet101, Knot, 97.67%, Swab, 53.19%]
    - [resnet101, Fig, 81.77%, Jackfruit, 22.90%]
    - [resnet101, Hip, 77.13%, pomegranate, 42.94%]
    - [inception_v3, Kite, 15.30%, Kite, 70.98%]
    - [inception_v3, Banana, 10.03%, Banana, 59.93%]
    - [inception_v3, Street sign, 15.19%, Shopping cart, 88.76%]
    - [inception_v3, Wolf spider, 93.70%, Barn spider, 43.05%]
    - [inception_v3, Knot, 92.69%, Swab, 42.84%]
    - [inception_v3, Fig, 99.06%, Mushroom, 44.82%]
    - [inception_v3, Hip, 33.66%, Lenmon, 33.41%]

lmoa_table2:
  title: "LMOA table 2: beside other attacks"
  show: [dataset, model, attack, settings]
  metrics: [clean, robust, l2, spent]
  targeted: [false]
  datasets: [imagenet, cifar10]
  rows:
    - [boundary, {}, imagenet, resnet101, ["77.10%", "30.00%", "0.036", "125,000"]]
    - [zoo, {preset: original}, imagenet, resnet101, ["77.10%", "10.00%", "4.82", "264,170"]]
    - [fgsm, {}, imagenet, resnet101, ["77.10%", "20.00%", "0.70", ""]]
    - [finefool, {}, imagenet, resnet101, ["77.10%", "2.89%", "4.16", ""]]
    - [elaa, {}, imagenet, resnet101, ["77.10%", "1.02%", "3.89", ""]]
    - [lmoa, {}, imagenet, resnet101, ["77.10%", "0.00%", "3.96", "10,000"]]
    - [lmoa, {preset: tuned}, imagenet, resnet101, []]
    - [boundary, {}, imagenet, inception_v3, ["78.40%", "30.00%", "0.19", "125,000"]]
    - [zoo, {preset: original}, imagenet, inception_v3, ["78.40%", "12.00%", "7.51", "223,143"]]
    - [fgsm, {}, imagenet, inception_v3, ["78.40%", "18.00%", "0.41", ""]]
    - [finefool, {}, imagenet, inception_v3, ["78.40%", "0.05%", "3.21", ""]]
    - [elaa, {}, imagenet, inception_v3, ["78.40%", "0.04%", "2.17", ""]]
    - [lmoa, {}, imagenet, inception_v3, ["78.40%", "0.00%", "4.06", "10,000"]]
    - [lmoa, {preset: tuned}, imagenet, inception_v3, []]

lmoa_table3:
  title: "LMOA table 3: beside the block-wise attack"
  show: [dataset, model, attack, settings]
  metrics: [clean, robust]
  targeted: [false]
  datasets: [imagenet, cifar10]
  rows:
    - [moead, {}, imagenet, resnet101, ["100%", "6.67%"]]
    - [lmoa, {}, imagenet, resnet101, ["100%", "0%"]]
    - [lmoa, {preset: tuned}, imagenet, resnet101, []]
    - [moead, {}, imagenet, inception_v3, ["86.67%", "16.67%"]]
    - [lmoa, {}, imagenet, inception_v3, ["86.67%", "0%"]]
    - [lmoa, {preset: tuned}, imagenet, inception_v3, []]
