package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// sizeFlag is a number of bytes, written like 500M.
type sizeFlag int64

const sizeUnits = "KMGT"

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:([KMGT])I?)?B?$`)

func (*sizeFlag) Type() string { return "SIZE" }

func (f *sizeFlag) String() string {
	size, unit := int64(*f), ""
	for i := 0; i < len(sizeUnits) && size > 0 && size%1024 == 0; i++ {
		size, unit = size/1024, sizeUnits[i:i+1]
	}
	return fmt.Sprint(size, unit)
}

func (f *sizeFlag) Set(text string) error {
	const least, most = 16 << 10, 1 << 60
	match := sizePattern.FindStringSubmatch(strings.ToUpper(text))
	if match == nil {
		return errors.New("write a size such as 500M or 2G, or 0 for no limit")
	}
	size, _ := strconv.ParseFloat(match[1], 64)
	if match[2] != "" {
		size *= float64(int64(1024) << (10 * strings.Index(sizeUnits, match[2])))
	}
	if size != 0 && size < least {
		return errors.New("a trace needs at least 16K")
	}
	*f = sizeFlag(min(size, most))
	return nil
}
