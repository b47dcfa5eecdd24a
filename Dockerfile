FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/weir ./cmd/weir \
    && mkdir /out/state

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/weir /usr/bin/weir
COPY --from=build --chown=65532:65532 /out/state /var/lib/weir
COPY configs/*.yaml /usr/share/weir/
ENV WEIR_STATE_DIR=/var/lib/weir
VOLUME /var/lib/weir
ENTRYPOINT ["/usr/bin/weir"]
CMD ["--help"]
