# Publishes every cell to GHCR, then the catalog to Pages. Optional repository variables:
#   GPU_RUNNERS        labels of self-hosted runners, each the name of its cards: "a100 h100 gaudi"
#   WAIVED_GPUS        types that an image may become stable without: "b200"
#   FAIL_ON_SEVERITY   "critical" or "high": such a vulnerability keeps an image from becoming stable
#   BUILD_RUNNER       the label of the runners that build, in place of ubuntu-24.04
name: Nightly

on:
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:

permissions: {}

concurrency: nightly

defaults:
  run:
    shell: bash  # turns on pipefail

jobs:
  # GitHub turns off a public repository's schedule after 60 idle days. Enabling it starts the count again.
  keep-schedule:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      actions: write
    steps:
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          file=$(basename "${GITHUB_WORKFLOW_REF%@refs/*}")
          gh api --method PUT "repos/$GITHUB_REPOSITORY/actions/workflows/$file/enable"

  plan:
    # Only the default branch publishes. A schedule always runs on it.
    if: github.event_name == 'schedule' || github.ref == format('refs/heads/{0}', github.event.repository.default_branch)
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      cells: ${{ steps.list.outputs.cells }}
      listed: ${{ steps.list.outcome }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1  # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/imagebuilder
      - id: list
        continue-on-error: true  # with a broken stack, it still lists the others' cells
        env:
          GPU_RUNNERS: ${{ vars.GPU_RUNNERS }}
          WAIVED_GPUS: ${{ vars.WAIVED_GPUS }}
        run: imagebuilder list --actions --runners "$GPU_RUNNERS" --waive "$WAIVED_GPUS" >> "$GITHUB_OUTPUT"

  broken-stacks:
    needs: plan
    if: needs.plan.outputs.listed == 'failure'
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions: {}
    steps:
      - run: echo "::error::Some cells were left out. The log of the plan job says why." && exit 1

  cell:
    name: ${{ matrix.id }}
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.cells) }}
    permissions:  # the most that a job of nightly-cell.yml takes
      contents: read
      packages: write
      id-token: write
    uses: ./.github/workflows/nightly-cell.yml
    with:
      cell: ${{ matrix.id }}
      shards: ${{ toJSON(matrix.shards) }}
      runners: ${{ toJSON(matrix.runners) }}
      promote: ${{ matrix.promote }}
      waivers: ${{ matrix.waivers }}

  catalog:
    needs: [plan, cell]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}  # also after a cell has failed
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      packages: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1  # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/imagebuilder
        with:
          token: ${{ github.token }}
      - name: Write the catalog
        env:
          # A keyless certificate names the file that holds the signing job, not the one that calls it.
          SIGNER: ${{ github.server_url }}/${{ github.repository }}/.github/workflows/nightly-cell.yml@${{ github.ref }}
        run: imagebuilder catalog --from "$REPO" --identity "$SIGNER" --out "$RUNNER_TEMP/catalog"
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9  # v5.0.0
        with:
          path: ${{ runner.temp }}/catalog

  pages:
    needs: catalog
    if: ${{ !cancelled() && needs.catalog.result == 'success' }}  # by default, a failed cell would skip this
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128  # v5.0.0
