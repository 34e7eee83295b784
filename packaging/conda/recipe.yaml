# "make conda" builds this with rattler-build, from the clone's last commit.
package:
  name: mpistuck
  version: ${{ env.get("MPISTUCK_VERSION", default="0.0.0") }}

source:
  git: ../..

build:
  script:
    env:
      GOPROXY: ${{ env.get("GOPROXY", default="") }}
      GOTOOLCHAIN: local
    content:
      - MPISTUCK_CFLAGS="-isystem $PREFIX/include -ffile-prefix-map=$PREFIX= -ffile-prefix-map=$BUILD_PREFIX=" make install PREFIX="$PREFIX"
      - cp "$PREFIX/share/doc/mpistuck/NOTICES" .
  dynamic_linking:
    # The binary is static, and the probe must find the libraries of the job that it is loaded into.
    binary_relocation: false

requirements:
  build:
    - go-nocgo >=1.26
    - ${{ "gcc_linux-aarch64" if aarch64 else "gcc_linux-64" }}
    - sysroot_${{ target_platform }} 2.28.*
    - make
  host:
    - rdma-core
  run:
    - __glibc >=2.28
  # Only the headers of rdma-core are used.
  ignore_run_exports:
    from_package:
      - rdma-core

tests:
  - script:
      - mpistuck --version
      - CC=none mpistuck env | grep "$PREFIX/lib/mpistuck/libmpistuck-probe.so"

about:
  summary: Terminal debugger for stuck MPI jobs
  description: mpistuck attaches to every rank of an MPI job, names the cause of a hang, and frees the job where it can.
  license_file: NOTICES
