name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - name: Allow user namespaces, since the tests build kule at a new path each time
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make kule && ./kule isolation --self-test
      - if: ${{ !cancelled() }}
        run: make test

  dist:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - run: sudo apt-get update && sudo apt-get install -y xorriso
      - run: make lint lint-workflow dist
      - name: The package's profile is enough under AppArmor's limit
        run: sudo apt-get install -y ./dist/kule-*-linux-amd64.deb && kule isolation --self-test
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  dmg:
    needs: dist
    runs-on: macos-15
    timeout-minutes: 10
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - run: hdiutil attach kule-*-macos.dmg && /Volumes/kule/bin/kule isolation --self-test
