name: Make room for a build
description: Frees disk and turns on Docker's containerd image store. It leaves a self-hosted runner alone.

runs:
  using: composite
  steps:
    - name: Remove what no build uses
      if: runner.environment == 'github-hosted'
      shell: bash
      run: |
        sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/share/swift /usr/local/.ghcup \
          /opt/hostedtoolcache/CodeQL
        docker image prune --all --force
        df --human-readable /
    # The classic store can neither push zstd layers nor export the build cache.
    - name: Turn on the containerd image store
      if: runner.environment == 'github-hosted'
      shell: bash
      run: |
        sudo touch /etc/docker/daemon.json
        sudo cat /etc/docker/daemon.json |
          jq --slurp 'add | .features["containerd-snapshotter"] = true' > "$RUNNER_TEMP/daemon.json"
        sudo cp "$RUNNER_TEMP/daemon.json" /etc/docker/daemon.json
        sudo systemctl restart docker
