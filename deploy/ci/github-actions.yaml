# Copy to .github/workflows/keyhaul.yaml, and set the two marked values.
#
# It uses no key and no secret. Keep the trigger: pull_request_target would give a fork's
# pull request a token that can write.
name: keyhaul
on: pull_request
permissions: {}

concurrency:
  group: keyhaul-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    env:
      INSTALL_FROM: git+https://git.example.com/keyhaul.git@COMMIT # set this
      KEYHAUL_PATH: clusters/production # set this, as for --path
      KEYHAUL_INSTALL_PROGRAMS: "1"
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - name: Install keyhaul
        run: pipx install "$INSTALL_FROM"
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Diff
        # 1 means that there are changes. After 2, the report names the errors.
        run: |
          status=0
          keyhaul diff --no-keys --base "$BASE" -o markdown > "$RUNNER_TEMP/diff.md" || status=$?
          cat "$RUNNER_TEMP/diff.md" >> "$GITHUB_STEP_SUMMARY"
          test "$status" -le 1
      - name: Check
        if: ${{ !cancelled() }}
        run: keyhaul check --no-keys --base "$BASE" -o github
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: keyhaul-diff
          path: ${{ runner.temp }}/diff.md
          retention-days: 1

  # Only this job can write, and it sees none of the pull request's files. A fork's token cannot
  # comment, so its diff stays in the run's summary.
  comment:
    needs: review
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: keyhaul-diff
      - name: Post the diff
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file diff.md --edit-last --create-if-none
