lr: 0.01
net:
  depth: 2
