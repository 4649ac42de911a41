# A tag vX.Y.Z becomes a release: the wheel, an image for amd64 and arm64, and the chart.
#
# Shell steps get every name through a variable, so a tag's text is never code.
name: release
on:
  push:
    tags: ["v*"]
permissions: {}

concurrency:
  group: release-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      version: ${{ steps.names.outputs.version }}
      owner: ${{ steps.names.outputs.owner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the version of the package and the chart
        id: names
        env:
          TAG: ${{ github.ref_name }}
          OWNER: ${{ github.repository_owner }}
        run: |
          version=$(sed -n 's/^__version__ = "\(.*\)"$/\1/p' src/keyhaul/__init__.py)
          if [ "$TAG" != "v$version" ] \
            || ! grep -qxF "version: $version" deploy/chart/Chart.yaml \
            || ! grep -qxF "appVersion: \"$version\"" deploy/chart/Chart.yaml; then
            echo "The tag must be v$version, and Chart.yaml must have that version twice." >&2
            exit 1
          fi
          echo "version=$version" >> "$GITHUB_OUTPUT"
          # A registry takes only lower case.
          echo "owner=$(echo "$OWNER" | tr '[:upper:]' '[:lower:]')" >> "$GITHUB_OUTPUT"

  packages:
    needs: version
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test
      - name: Build the wheel and the chart
        env:
          REPOSITORY: ghcr.io/${{ needs.version.outputs.owner }}/keyhaul
        run: make dist IMAGE_REPOSITORY="$REPOSITORY"
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/
          if-no-files-found: error

  # Each on a machine of its own kind, so that the image is tested as it will run.
  image:
    needs: version
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    permissions:
      contents: read
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build and test the image
        run: |
          make image ENGINE=docker IMAGE="keyhaul:$ARCHITECTURE"
          docker save --output "image-$ARCHITECTURE.tar" "keyhaul:$ARCHITECTURE"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.architecture }}
          path: image-*.tar
          if-no-files-found: error
          retention-days: 1

  # Only this job can write. It runs none of the project's code, and only once all else has passed.
  publish:
    needs: [version, packages, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.version.outputs.version }}
      REGISTRY: ghcr.io/${{ needs.version.outputs.owner }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
          ACTOR: ${{ github.actor }}
        run: |
          docker login ghcr.io --username "$ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login ghcr.io --username "$ACTOR" --password-stdin <<< "$TOKEN"
      - name: Push the image
        run: |
          image="$REGISTRY/keyhaul:$VERSION"
          for architecture in amd64 arm64; do
            docker load --input "image-$architecture.tar"
            docker tag "keyhaul:$architecture" "$image-$architecture"
            docker push "$image-$architecture"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Push the chart
        run: helm push "keyhaul-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          gh release create "v$VERSION" --verify-tag --title "keyhaul $VERSION" \
            --notes "The image is $REGISTRY/keyhaul:$VERSION. CHANGELOG.md lists the changes." \
            "keyhaul-$VERSION-py3-none-any.whl" "keyhaul-$VERSION.tgz"
