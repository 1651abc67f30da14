name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  publish:
    needs: test
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"

      - name: Name the release
        run: |
          version=$(sed -n 's/^version = //p' setup.cfg)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but setup.cfg says $version."
            exit 1
          fi
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"

      - name: Build the wheel
        run: pip install build && python -m build
      - name: Build the chart
        run: |
          cp -r manifests/helm/slicekit "$RUNNER_TEMP/chart"
          sed -i "s|^  repository: .*|  repository: $IMAGE|" "$RUNNER_TEMP/chart/values.yaml"
          helm package "$RUNNER_TEMP/chart" --destination dist
      - name: Build the image
        run: |
          docker build --tag "$IMAGE:$VERSION" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .

      - uses: helm/kind-action@v1
        with:
          cluster_name: release
      - name: Start the image, and have it publish an address
        run: |
          kind load docker-image "$IMAGE:$VERSION" --name release
          helm install slicekit "dist/slicekit-$VERSION.tgz" --namespace slicekit --create-namespace \
            --set image.pullPolicy=Never --set 'allowCIDRs={192.0.2.0/24}' --set policies.enabled=true \
            --wait --timeout 3m
          kubectl apply -f .github/smoke.yaml
          kubectl wait externalbackend/smoke --for condition=Ready --timeout 1m
          kubectl get endpointslices --selector kubernetes.io/service-name=smoke -o yaml | grep -F 192.0.2.1
      - name: Show why it failed
        if: failure()
        run: |
          kubectl describe pods --namespace slicekit
          kubectl logs --namespace slicekit --selector app.kubernetes.io/name=slicekit --tail 200

      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker push "$IMAGE:$VERSION"
          helm push "dist/slicekit-$VERSION.tgz" "oci://$IMAGE/charts"
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file CHANGELOG.md
