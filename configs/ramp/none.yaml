# The full eps from the first step.
start: 0
epochs: 0
delay: 0
