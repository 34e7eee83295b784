package symbols

import (
	"regexp"
	"strings"
	"sync"
)

// fortranSchemes are the ways in which compilers put a procedure's modules and hosts into its symbol.
// NVHPC joins them by a bare underscore, which only the debug information can tell from one in a name.
var fortranSchemes = sync.OnceValue(func() (schemes []fortranScheme) {
	for _, s := range [][2]string{
		{`__(%)\.(%)_MOD_(%)`, "$1::$2::$3"},          // gfortran, in a submodule
		{`__(%)_MOD_(%)`, "$1::$2"},                   // gfortran
		{`(%?)_mp_(%)_IP_(%)_`, "$1::$2::$3"},         // Intel, within a module's procedure
		{`(%?)_(?:mp|IP)_(%)_`, "$1::$2"},             // Intel
		{`(%)\$(%)\$(%)_`, "$3::$2::$1"},              // Cray, within a module's procedure
		{`(%)\$(%)_(?:\$(?:ck|clone)\w*)?`, "$2::$1"}, // Cray, and the parallel regions that it moves out
		{`__nv_(%?)_+F\d+L\d+_\d+_?`, "$1"},           // NVHPC's parallel regions
	} {
		pattern := strings.NewReplacer("%?", `[a-z][a-z0-9_]*?`, "%", `[a-z][a-z0-9_]*`).Replace(s[0])
		schemes = append(schemes, fortranScheme{regexp.MustCompile(`^` + pattern + `(?:[.@].*)?$`), s[1]})
	}
	return schemes
})

type fortranScheme struct {
	symbol *regexp.Regexp
	name   string
}

// In flang's symbols a capital begins each module, submodule, host and procedure.
var (
	flangSymbol = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^_Q((?:[MSF][a-z0-9_]*)*P[a-z0-9_]+)(?:[.@].*)?$`) })
	isCapital   = func(r rune) bool { return 'A' <= r && r <= 'Z' }
)

// fortranName returns "module::procedure", or "" for a symbol in none of the schemes.
func fortranName(symbol string) string {
	if parts := flangSymbol().FindStringSubmatch(symbol); parts != nil {
		return strings.Join(strings.FieldsFunc(parts[1], isCapital), "::")
	}
	for _, scheme := range fortranSchemes() {
		if scheme.symbol.MatchString(symbol) {
			return scheme.symbol.ReplaceAllString(symbol, scheme.name)
		}
	}
	return ""
}

// spellsOut reports whether a symbol is only NVHPC's form of a name that the debug information gives.
func spellsOut(symbol, name string) bool {
	return strings.Contains(name, "::") && symbol == strings.ReplaceAll(name, "::", "_")+"_"
}
