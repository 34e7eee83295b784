package lab

// Stack is a stock MPI with the settings that send its messages over Soft-RoCE in the guest.
type Stack struct {
	Name string
	MPI  MPI
	Env  []string
}

var ucxOverRxe = []string{"UCX_TLS=rc_verbs,ud_verbs,self", "UCX_UD_VERBS_ETH_DGID_CHECK=n", "UCX_NET_DEVICES=rxe0:1"}

// The stacks that work in the guest. The first is the quickest.
var (
	MPICHOverUCX   = Stack{"mpich-ucx", MPICH, append([]string{"MPIR_CVAR_NOLOCAL=1"}, ucxOverRxe...)}
	OpenMPIOverUCX = Stack{"openmpi-ucx", OpenMPI, append([]string{
		"OMPI_MCA_pml=ucx", "OMPI_MCA_btl=self", "OMPI_MCA_pml_ucx_tls=any", "OMPI_MCA_pml_ucx_devices=any",
	}, ucxOverRxe...)}
	OpenMPIOverLibfabric = Stack{"openmpi-libfabric", OpenMPI, []string{
		"OMPI_MCA_pml=cm", "OMPI_MCA_btl=self", "OMPI_MCA_mtl=ofi", "OMPI_MCA_osc=^ucx",
		"OMPI_MCA_mtl_ofi_provider_include=verbs;ofi_rxm", "FI_PROVIDER=verbs,ofi_rxm", "FI_UNIVERSE_SIZE=8",
		"FI_VERBS_IFACE=dummy0", // or each rank takes another device, and the two cannot reach each other
	}}
)
