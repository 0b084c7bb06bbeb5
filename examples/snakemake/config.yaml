# A Snakemake profile. This folder must be on the PATH, as in docs/reference/python-tools.md.
executor: cluster-generic
cluster-generic-submit-cmd: gpuherd submit --name {rule} --gpus {resources.gpu} --
cluster-generic-status-cmd: snakemake-status
cluster-generic-cancel-cmd: snakemake-cancel
default-resources: [gpu=0]
jobs: 100
