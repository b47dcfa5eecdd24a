// Package configs embeds the presets, so that the demo and the mocks need no file beside the program.
package configs

import "embed"

// Presets holds the policies in this folder, by file name.
//
//go:embed *.yaml
var Presets embed.FS
