// An OpenTelemetry Collector with the stock OTLP receiver, and an exporter that prints each sample
// as "ATTRIBUTES<tab>thread;root;...;leaf COUNT".
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/confmap/provider/fileprovider"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/xexporter"
	"go.opentelemetry.io/collector/otelcol"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/service/telemetry/otelconftelemetry"
)

type printer struct {
	component.StartFunc
	component.ShutdownFunc
	xconsumer.Profiles
}

func attribute(dictionary pprofile.ProfilesDictionary, indices []int32, key string) string {
	for _, index := range indices {
		entry := dictionary.AttributeTable().At(int(index))
		if dictionary.StringTable().At(int(entry.KeyStrindex())) == key {
			return entry.Value().AsString()
		}
	}
	return ""
}

func fold(dictionary pprofile.ProfilesDictionary, sample pprofile.Sample) string {
	var names []string
	for _, index := range dictionary.StackTable().At(int(sample.StackIndex())).LocationIndices().All() {
		location := dictionary.LocationTable().At(int(index))
		for _, line := range location.Lines().All() {
			name := dictionary.StringTable().At(int(dictionary.FunctionTable().At(int(line.FunctionIndex())).NameStrindex()))
			if attribute(dictionary, location.AttributeIndices().AsRaw(), "profile.frame.type") == "kernel" {
				name += "_[k]"
			}
			names = append(names, name)
		}
	}
	names = append(names, attribute(dictionary, sample.AttributeIndices().AsRaw(), "thread.name"))
	slices.Reverse(names)
	return strings.Join(names, ";")
}

func printAll(_ context.Context, profiles pprofile.Profiles) error {
	for _, resource := range profiles.ResourceProfiles().All() {
		attributes, err := json.Marshal(resource.Resource().Attributes().AsRaw())
		if err != nil {
			return err
		}
		for _, scope := range resource.ScopeProfiles().All() {
			for _, profile := range scope.Profiles().All() {
				for _, sample := range profile.Samples().All() {
					fmt.Printf("%s\t%s %d\n", attributes, fold(profiles.Dictionary(), sample), sample.TimestampsUnixNano().Len())
				}
			}
		}
	}
	return nil
}

func newPrinter(context.Context, exporter.Settings, component.Config) (xexporter.Profiles, error) {
	consumer, err := xconsumer.NewProfiles(printAll)
	return printer{Profiles: consumer}, err
}

func factories() (otelcol.Factories, error) {
	in := otlpreceiver.NewFactory()
	noConfig := func() component.Config { return &struct{}{} }
	out := xexporter.NewFactory(component.MustNewType("print"), noConfig, xexporter.WithProfiles(newPrinter, component.StabilityLevelAlpha))
	return otelcol.Factories{
		Receivers: map[component.Type]receiver.Factory{in.Type(): in},
		Exporters: map[component.Type]exporter.Factory{out.Type(): out},
		Telemetry: otelconftelemetry.NewFactory(),
	}, nil
}

func main() {
	files := confmap.ResolverSettings{DefaultScheme: "file", ProviderFactories: []confmap.ProviderFactory{fileprovider.NewFactory()}}
	settings := otelcol.CollectorSettings{
		BuildInfo:              component.NewDefaultBuildInfo(),
		Factories:              factories,
		ConfigProviderSettings: otelcol.ConfigProviderSettings{ResolverSettings: files},
	}
	if err := otelcol.NewCommand(settings).Execute(); err != nil {
		log.Fatal(err)
	}
}
