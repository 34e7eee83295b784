package ompi

import (
	"debug/dwarf"
	"fmt"
	"slices"
	"strings"
)

// wanted are the structs and members that are read. All of them are in Open MPI's public types.
var wanted = strings.Fields(`
	opal_object_t.obj_class opal_class_t.cls_name opal_class_t.cls_sizeof
	opal_list_t opal_list_t.opal_list_sentinel opal_list_item_t.opal_list_next
	opal_free_list_item_t opal_free_list_t.fl_allocations
	opal_free_list_t.fl_frag_size opal_free_list_t.fl_frag_alignment opal_free_list_t.fl_frag_class
	opal_pointer_array_t.size opal_pointer_array_t.addr
	opal_proc_t.proc_name.jobid opal_proc_t.proc_name.vpid
	ompi_group_t ompi_group_t.grp_proc_count ompi_group_t.grp_proc_pointers
	ompi_communicator_t ompi_communicator_t.c_name ompi_communicator_t.c_contextid
	ompi_communicator_t.c_local_group ompi_communicator_t.c_remote_group ompi_communicator_t.c_f_to_c_index
	ompi_communicator_t.c_pml_comm
	ompi_request_t ompi_request_t.req_type ompi_request_t.req_mpi_object ompi_request_t.req_state ompi_request_t.req_complete ompi_request_t.req_status.MPI_SOURCE
	mca_pml_base_request_t.req_type mca_pml_base_request_t.req_comm mca_pml_base_request_t.req_datatype
	mca_pml_base_request_t.req_count mca_pml_base_request_t.req_peer mca_pml_base_request_t.req_tag
	mca_pml_base_request_t.req_sequence mca_pml_base_recv_request_t
	mca_pml_base_send_request_t mca_pml_base_send_request_t.req_bytes_packed mca_pml_base_send_request_t.req_send_mode
	opal_datatype_t.size`)

// wantedConstants are values of the enumerations among the wanted members.
var wantedConstants = strings.Fields(`OMPI_REQUEST_ACTIVE OMPI_REQUEST_COLL MCA_PML_REQUEST_RECV MCA_PML_BASE_SEND_SYNCHRONOUS MCA_PML_BASE_SEND_BUFFERED`)

// layout is where one build of Open MPI keeps the wanted members.
type layout struct {
	Members   map[string]member
	Constants map[string]int64
}

type member struct{ Offset, Size uint64 }

// largestMember keeps a corrupt type from asking for a huge read.
const largestMember = 64 << 10

func (l *layout) check() error {
	for _, name := range wanted {
		if size := l.Members[name].Size; size == 0 || size > largestMember {
			return fmt.Errorf("the types lack %s", name)
		}
	}
	for _, name := range wantedConstants {
		if _, found := l.Constants[name]; !found {
			return fmt.Errorf("the types lack %s", name)
		}
	}
	return nil
}

func layoutFrom(data *dwarf.Data) (*layout, error) {
	l := &layout{Members: map[string]member{}, Constants: map[string]int64{}}
	structs := findStructs(data)
	for _, name := range wanted {
		path := strings.Split(name, ".")
		if outer := structs[path[0]]; outer != nil {
			l.add(name, outer, path[1:])
		}
	}
	return l, l.check()
}

func findStructs(data *dwarf.Data) map[string]dwarf.Type {
	missing, found := map[string]bool{}, map[string]dwarf.Type{}
	for _, name := range wanted {
		outer, _, _ := strings.Cut(name, ".")
		missing[outer] = true
	}
	for reader := data.Reader(); len(missing) > 0; {
		entry, err := reader.Next()
		if entry == nil || err != nil {
			break
		}
		if name, _ := entry.Val(dwarf.AttrName).(string); entry.Tag == dwarf.TagStructType && missing[name] && entry.Children {
			found[name], _ = data.Type(entry.Offset)
			delete(missing, name)
		}
		if entry.Tag != dwarf.TagCompileUnit && entry.Tag != dwarf.TagPartialUnit {
			reader.SkipChildren()
		}
	}
	return found
}

func (l *layout) add(name string, t dwarf.Type, path []string) {
	var offset int64
	for _, step := range path {
		outer, isStruct := bare(t).(*dwarf.StructType)
		if !isStruct {
			return
		}
		at := slices.IndexFunc(outer.Field, func(f *dwarf.StructField) bool { return f.Name == step })
		if at < 0 {
			return
		}
		t, offset = outer.Field[at].Type, offset+outer.Field[at].ByteOffset
	}
	l.Members[name] = member{uint64(offset), uint64(max(t.Size(), 0))}
	if enum, is := bare(t).(*dwarf.EnumType); is {
		for _, value := range enum.Val {
			l.Constants[value.Name] = value.Val
		}
	}
}

func bare(t dwarf.Type) dwarf.Type {
	const deepest = 16 // corrupt types can form a circle
	for range deepest {
		switch outer := t.(type) {
		case *dwarf.TypedefType:
			t = outer.Type
		case *dwarf.QualType:
			t = outer.Type
		}
	}
	return t
}
