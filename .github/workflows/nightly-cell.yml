# One cell's night. nightly.yml calls it for each entry of `imagebuilder list --actions`.
name: Nightly cell

on:
  workflow_call:
    inputs:
      cell:
        description: The cell's id.
        type: string
        required: true
      shards:
        description: A JSON list of its values of `compile --shard`. Most cells have none.
        type: string
        required: true
      runners:
        description: A JSON list of the self-hosted runners that have its GPUs.
        type: string
        required: true
      promote:
        description: Whether those runners and the waivers cover all of its GPUs.
        type: boolean
        required: true
      waivers:
        description: Its --waive options.
        type: string
        required: true

permissions: {}

env:
  CELL: ${{ inputs.cell }}

defaults:
  run:
    shell: bash  # turns on pipefail

jobs:
  # Resolving may run a package's setup.py, so it happens where nothing can be pushed or signed.
  lock:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1  # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/imagebuilder
      - run: imagebuilder lock --cell "$CELL" --upgrade
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f  # v7.0.0
        with:
          name: locks-${{ inputs.cell }}
          path: locks
          if-no-files-found: error
          overwrite: true
          retention-days: 7

  compile:
    needs: lock
    if: inputs.shards != '[]'
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(inputs.shards) }}
    runs-on: ${{ vars.BUILD_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 360  # each object is stored as it finishes, so the next run goes on from there
    permissions:
      contents: read
      packages: write
    env:
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1  # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/make-room
      - uses: ./.github/actions/imagebuilder
        with:
          token: ${{ github.token }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c  # v8.0.1
        with:
          name: locks-${{ inputs.cell }}
          path: locks
      - run: imagebuilder compile --cell "$CELL" --locked --shard "$SHARD" --cache-to "$REPO"

  # By default, a skipped `compile` would skip every job after it. So from here on, each names what it needs.
  publish:
    needs: [lock, compile]
    if: ${{ !cancelled() && needs.lock.result == 'success' }}  # it compiles what a failed shard has left
    runs-on: ${{ vars.BUILD_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 360
    permissions:
      contents: read
      packages: write
      id-token: write  # cosign signs with this workflow's identity
    outputs:
      digest: ${{ steps.publish.outputs.digest }}
      action: ${{ steps.publish.outputs.action }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1  # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/make-room
      - uses: ./.github/actions/imagebuilder
        with:
          token: ${{ github.token }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c  # v8.0.1
        with:
          name: locks-${{ inputs.cell }}
          path: locks
      - id: publish
        name: Publish  # and write the job summary
        run: |
          imagebuilder publish --cell "$CELL" --locked --to "$REPO" --cache-from "$REPO" --cache-to "$REPO" --json |
            jq --raw-output '.images[0] | "digest=\(.digest)", "action=\(.action)"' >> "$GITHUB_OUTPUT"

  scan:
    needs: publish
    if: ${{ !cancelled() && needs.publish.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      packages: read
    env:
      DIGEST: ${{ needs.publish.outputs.digest }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1  # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/imagebuilder
        with:
          token: ${{ github.token }}
      - run: imagebuilder attachments "$REPO@$DIGEST" --out "$RUNNER_TEMP/published"
      - uses: anchore/scan-action@e1165082ffb1fe366ebaf02d8526e7c4989ea9d2  # v7.4.0
        with:
          sbom: ${{ runner.temp }}/published/sbom.cdx.json
          only-fixed: true
          fail-build: ${{ vars.FAIL_ON_SEVERITY != '' }}
          severity-cutoff: ${{ vars.FAIL_ON_SEVERITY || 'critical' }}
          output-format: table
          output-file: ${{ runner.temp }}/grype.txt
      - name: Add the findings to the job summary
        if: ${{ !cancelled() }}
        run: |
          printf '### Vulnerabilities that have a fix\n\n' >> "$GITHUB_STEP_SUMMARY"
          sed 's/^/    /' "$RUNNER_TEMP/grype.txt" >> "$GITHUB_STEP_SUMMARY"

  gpu:
    needs: publish
    # A scheduled run leaves an unchanged image alone, so that it does not undo a roll-back.
    if: >-
      !cancelled() && needs.publish.result == 'success' && inputs.runners != '[]' &&
      (needs.publish.outputs.action == 'published' || github.event_name == 'workflow_dispatch')
    strategy:
      fail-fast: false
      matrix:
        runner: ${{ fromJSON(inputs.runners) }}
    runs-on: [self-hosted, "${{ matrix.runner }}"]
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write  # for the record
    env:
      DIGEST: ${{ needs.publish.outputs.digest }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1  # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/imagebuilder
        with:
          token: ${{ github.token }}
      - run: imagebuilder test "$REPO@$DIGEST" --require gpu --record
      - name: Remove the image
        if: always()
        run: docker image rm --force "$REPO@$DIGEST"

  promote:
    needs: [publish, scan, gpu]
    if: ${{ !cancelled() && inputs.promote && needs.scan.result == 'success' && needs.gpu.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
      packages: write
    env:
      DIGEST: ${{ needs.publish.outputs.digest }}
      WAIVERS: ${{ inputs.waivers }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1  # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/imagebuilder
        with:
          token: ${{ github.token }}
      - name: Promote
        run: |
          read -ra waivers <<< "$WAIVERS"
          imagebuilder promote "$REPO@$DIGEST" "${waivers[@]}" | sed 's/^/    /' | tee --append "$GITHUB_STEP_SUMMARY"
