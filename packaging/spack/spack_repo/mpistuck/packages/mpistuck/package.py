import pathlib

from spack_repo.builtin.build_systems.makefile import MakefilePackage

from spack.package import *


class Mpistuck(MakefilePackage):
    """A terminal debugger for stuck MPI jobs. It attaches to every rank, names the cause of a
    hang, and frees the job where it can."""

    # The clone that holds this recipe.
    git = pathlib.Path(__file__).resolve().parent.joinpath(*[".."] * 6).resolve().as_uri()

    version("main", branch="main")

    variant("verbs", default=True, description="Let the probe see RDMA queues")

    depends_on("c", type="build")
    depends_on("go@1.26:", type="build")
    # The probe needs its headers, and uses the libraries that each job has loaded.
    depends_on("rdma-core", type="build", when="+verbs")

    requires("platform=linux")

    build_targets = ["build"]
    sanity_check_is_file = ["bin/mpistuck", "share/doc/mpistuck/NOTICES"]

    @property
    def install_targets(self):
        return ["install", f"PREFIX={self.prefix}"]

    def setup_build_environment(self, env):
        env.set("GOPATH", join_path(self.stage.path, "go"))
        env.set("GOFLAGS", "-modcacherw")
        env.set("GOTOOLCHAIN", "local")
        if self.spec.satisfies("+verbs"):
            env.prepend_path("C_INCLUDE_PATH", self.spec["rdma-core"].prefix.include)
