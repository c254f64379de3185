# Builds and smoke-tests every cell. Its token can read the nightly's build cache, and cannot write it.
name: Images

on:
  pull_request:

permissions: {}

concurrency:
  group: images-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash  # turns on pipefail

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      cells: ${{ steps.list.outputs.cells }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1  # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/imagebuilder
      - run: imagebuilder check
      - id: list
        run: imagebuilder list --actions >> "$GITHUB_OUTPUT"

  build:
    name: ${{ matrix.id }}
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.cells) }}
    runs-on: ubuntu-24.04  # never BUILD_RUNNER, which may be a machine of your own
    timeout-minutes: 360
    permissions:
      contents: read
      packages: read
    env:
      CELL: ${{ matrix.id }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1  # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/make-room
      - uses: ./.github/actions/imagebuilder
        with:
          token: ${{ github.token }}
      - run: imagebuilder build --cell "$CELL" --cache-from "$REPO"
