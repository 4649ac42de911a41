# What `flux-operator build rset` gives for the ResourceSet apps/my-set, less its owner labels. null if it fails.
---
case: no inputs
spec:
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      x: '{{ .Values.a }} ${a} {'
objects:
- apiVersion: v1
  data:
    x: '{{ .Values.a }} ${a} {'
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: plain inputs
spec:
  inputs:
  - "n": a
    i: 12345678
    b: true
    m:
      k: x"y\
  - "n": b
    i: -1
    b: false
    m:
      k: <&>
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: << inputs.n >>
      namespace: apps
    data:
      i: << inputs.i | quote >>
      b: <<inputs.b|quote>>
      k: << inputs.m.k | quote >>
objects:
- apiVersion: v1
  data:
    b: "true"
    i: "12345678"
    k: x"y\
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
- apiVersion: v1
  data:
    b: "false"
    i: "-1"
    k: <&>
  kind: ConfigMap
  metadata:
    name: b
    namespace: apps
---
case: an input takes its type from YAML
spec:
  inputs:
  - r: "3"
    "on": "yes"
    f: 1.5
    big: 20000000
    whole: 2.0
    huge: 1.0e+21
  resources:
  - apiVersion: example.com/v1
    kind: Widget
    metadata:
      name: w
      namespace: apps
    spec:
      r: << inputs.r >>
      a: << inputs.on >>
      f: << inputs.f >>
      big: << inputs.big >>
      whole: v<< inputs.whole >>
      huge: v<< inputs.huge >>
      "n": null
      t: "007"
      "y": "yes"
      d: "2020-01-01"
objects:
- apiVersion: example.com/v1
  kind: Widget
  metadata:
    name: w
    namespace: apps
  spec:
    a: true
    big: 20000000
    d: "2020-01-01"
    f: 1.5
    huge: v1e+21
    "n": null
    r: 3
    t: "007"
    whole: v2
    "y": "yes"
---
case: quoting of resources
spec:
  inputs:
  - "n": x y
  resources:
  - apiVersion: example.com/v1
    kind: Widget
    metadata:
      name: w
      namespace: apps
    spec:
      a: '<< inputs.n >>: z'
      b: '# << inputs.n >>'
      c: |
        line
        << inputs.n | upper >>
      d: '*<< inputs.n >>'
      e:
      - << inputs.n >>
      - ' << inputs.n >>'
      f: 'word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word << inputs.n | replace " " "-" >> word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word '
objects:
- apiVersion: example.com/v1
  kind: Widget
  metadata:
    name: w
    namespace: apps
  spec:
    a: 'x y: z'
    b: '# x y'
    c: |
      line
      X Y
    d: '*x y'
    e:
    - x y
    - ' x y'
    f: 'word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word x-y word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word '
---
case: a key is a template
spec:
  inputs:
  - "n": a
  resources:
  - apiVersion: example.com/v1
    kind: Widget
    metadata:
      name: w
      namespace: apps
    spec:
      << inputs.n >>-key: v
objects:
- apiVersion: example.com/v1
  kind: Widget
  metadata:
    name: w
    namespace: apps
  spec:
    a-key: v
---
case: toYaml in a resource
spec:
  inputs:
  - v:
      a:
      - 1
      - "2"
      - b: null
      big: 5000000
      e: []
      m: {}
      t: |
        x
        y
  resources:
  - apiVersion: example.com/v1
    kind: Widget
    metadata:
      name: w
      namespace: apps
    spec:
      values: << inputs.v | toYaml | nindent 4 >>
      z: << inputs.v | toJson >>
objects:
- apiVersion: example.com/v1
  kind: Widget
  metadata:
    name: w
    namespace: apps
  spec:
    values:
      a:
      - 1
      - "2"
      - b: null
      big: 5000000
      e: []
      m: {}
      t: |
        x
        y
    z:
      a:
      - 1
      - "2"
      - b: null
      big: 5000000
      e: []
      m: {}
      t: |
        x
        y
---
case: toYaml ends in a line break
spec:
  inputs:
  - v:
      a: 1
    s: x
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << toYaml inputs.v | quote >>
      k1: << mustToYaml inputs.s | quote >>
      k2: << inputs.v | toYaml | sha256sum | quote >>
objects:
- apiVersion: v1
  data:
    k0: |
      a: 1
    k1: |
      x
    k2: 37b128c59f1f5097f73f82691cb519f1f568667faab5ced1b4ab979d36837eae
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: the first of a name counts
spec:
  inputs:
  - "n": a
  - "n": b
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: same
      namespace: apps
    data:
      v: << inputs.n >>
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: << inputs.n >>
      namespace: apps
    data: {}
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data: {late: x}
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: t-<< inputs.n >>
      namespace: apps
objects:
- apiVersion: v1
  data:
    v: a
  kind: ConfigMap
  metadata:
    name: same
    namespace: apps
- apiVersion: v1
  data: {}
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
- apiVersion: v1
  data: {}
  kind: ConfigMap
  metadata:
    name: b
    namespace: apps
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: t-a
    namespace: apps
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: t-b
    namespace: apps
---
case: exclusion
spec:
  inputs:
  - "n": a
  - "n": b
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: << inputs.n >>
      namespace: apps
      annotations:
        fluxcd.controlplane.io/reconcile: << if eq inputs.n "a" >>enabled<< else >>disabled<< end >>
    data: {}
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: same
      namespace: apps
      annotations:
        fluxcd.controlplane.io/reconcile: << if eq inputs.n "a" >>disabled<< else >>enabled<< end >>
    data:
      v: << inputs.n >>
objects:
- apiVersion: v1
  data: {}
  kind: ConfigMap
  metadata:
    annotations:
      fluxcd.controlplane.io/reconcile: enabled
    name: a
    namespace: apps
- apiVersion: v1
  data:
    v: b
  kind: ConfigMap
  metadata:
    annotations:
      fluxcd.controlplane.io/reconcile: enabled
    name: same
    namespace: apps
---
case: exclusion with no inputs
spec:
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: kept
      namespace: apps
      annotations:
        fluxcd.controlplane.io/reconcile: disabled
    data: {}
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
      annotations: {fluxcd.controlplane.io/reconcile: disabled}
objects:
- apiVersion: v1
  data: {}
  kind: ConfigMap
  metadata:
    annotations:
      fluxcd.controlplane.io/reconcile: disabled
    name: kept
    namespace: apps
---
case: common metadata
spec:
  commonMetadata:
    labels:
      a: common
      t: << not filled >>
    annotations:
      b: c
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
      labels:
        a: own
        x: "y"
    data: {}
objects:
- apiVersion: v1
  data: {}
  kind: ConfigMap
  metadata:
    annotations:
      b: c
    labels:
      a: common
      t: << not filled >>
      x: "y"
    name: a
    namespace: apps
---
case: ranges and variables
spec:
  inputs:
  - l:
    - x
    - "y"
    - z
    m:
      b: 2
      a: 1
  resourcesTemplate: |
    <<- range $i, $v := inputs.l >>
    <<- if eq $v "y" >><< continue >><< end >>
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: << $v >>-<< $i >>
      namespace: apps
    data:
    <<- range $k, $n := inputs.m >>
      << $k >>: "<< $n >><< $v >>"
    <<- end >>
    <<- end >>
objects:
- apiVersion: v1
  data:
    a: 1x
    b: 2x
  kind: ConfigMap
  metadata:
    name: x-0
    namespace: apps
- apiVersion: v1
  data:
    a: 1z
    b: 2z
  kind: ConfigMap
  metadata:
    name: z-2
    namespace: apps
---
case: with, else and assignment
spec:
  inputs:
  - m:
      a:
        b: c
    e: ""
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    <<- $x := "one" >>
    <<- if inputs.e >><< $x = "two" >><< else if inputs.m >><< $x = "three" >><< end >>
    data:
      x: << $x >>
      w: << with inputs.m >><< .a.b >><< (.a).b >><< end >>
      e: << with inputs.e >>no<< else with inputs.m.a >><< .b >><< end >>
objects:
- apiVersion: v1
  data:
    e: c
    w: cc
    x: three
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: trimming and comments
spec:
  inputs:
  - "n": a
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      a: x  <<- inputs.n ->>  y
      <</* a comment with >> in it */>>
      b: "{<<- /* c */ ->>
       {<< -3 >>}}"
      c: << ">>" | quote >>
      d: << `a"<<` | squote >>
      e: << printf "%s-%d"
        inputs.n 'a' >>
objects:
- apiVersion: v1
  data:
    a: xay
    b: '{{-3}}'
    c: '>>'
    d: a"<<
    e: a-97
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: define, template and block
spec:
  inputs:
  - "n": a
    m:
      k: v
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    <<- define "pair" >><< inputs.n >>-<< .k >>-<< $.k >><< end >>
    <<- define "bare" >>b<< inputs.n >><< end >>
    data:
      a: << template "pair" inputs.m >>
      b: << template "bare" >>
      c: << block "own" inputs.n | upper >>x<< . >><< end >>
objects:
- apiVersion: v1
  data:
    a: a-v-v
    b: ba
    c: xA
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: strings
spec:
  inputs:
  - s: ' Hello, World '
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << inputs.s | trim | lower | quote >>
      k1: << trunc -3 inputs.s | quote >>
      k2: << substr 1 4 inputs.s | quote >>
      k3: << title "a b" | quote >>
      k4: << inputs.s | b64enc | quote >>
      k5: << inputs.s | b32enc | quote >>
      k6: << sha1sum inputs.s | quote >>
      k7: << adler32sum inputs.s | quote >>
      k8: << repeat 2 "ab" | quote >>
      k9: << cat 1 "a" nil | quote >>
      k10: << (split ", " inputs.s)._1 | quote >>
      k11: << splitList "," inputs.s | last | quote >>
      k12: << plural "a" "b" 2 | quote >>
      k13: << indent 2 "a\nb" | quote >>
      k14: << regexReplaceAll "[aeiou]" inputs.s "${0}_" | quote >>
      k15: << urlquery inputs.s | quote >>
      k16: << (urlParse "https://a.example/b?c").host | quote >>
      k17: << base "a/b.c" | quote >>
objects:
- apiVersion: v1
  data:
    k0: hello, world
    k1: 'ld '
    k2: Hel
    k3: A B
    k4: IEhlbGxvLCBXb3JsZCA=
    k5: EBEGK3DMN4WCAV3POJWGIIA=
    k6: 9941d3a7a1a086b48f7ee9faf4c83d566d667216
    k7: "559809673"
    k8: abab
    k9: 1 a
    k10: 'World '
    k11: ' World '
    k12: b
    k13: |2-
        a
        b
    k14: ' He_llo_, Wo_rld '
    k15: +Hello%2C+World+
    k16: a.example
    k17: b.c
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: numbers
spec:
  inputs:
  - "n": 7
    s: "010"
    t: "08"
    f: 2.5
    big: 12345678901
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << add inputs.n 1 | quote >>
      k1: << inputs.s | int | quote >>
      k2: << add1 inputs.t | quote >>
      k3: << int "1.0" | quote >>
      k4: << int inputs.f | quote >>
      k5: << mul inputs.big 2 | quote >>
      k6: << div 7 2 | quote >>
      k7: << inputs.n | sub 10 | quote >>
      k8: << max 1 inputs.s | quote >>
      k9: << mod inputs.n 4 | quote >>
      k10: << eq inputs.n 7 | quote >>
      k11: << gt inputs.f 2.0 | quote >>
      k12: << printf "%03d" inputs.n | quote >>
      k13: << kindOf inputs.n | quote >>
      k14: << round 2.567 2 | quote >>
      k15: << floor inputs.f | quote >>
      k16: << until 3 | quote >>
      k17: << seq 3 | quote >>
      k18: << int true | quote >>
      k19: << float64 "1e3" | quote >>
      k20: << atoi inputs.s | quote >>
      k21: << 1 | add 2 | toString | quote >>
objects:
- apiVersion: v1
  data:
    k0: "8"
    k1: "10"
    k2: "9"
    k3: "0"
    k4: "2"
    k5: "24691357802"
    k6: "3"
    k7: "3"
    k8: "10"
    k9: "3"
    k10: "true"
    k11: "true"
    k12: "007"
    k13: int64
    k14: "2.57"
    k15: "2"
    k16: '[0 1 2]'
    k17: 1 2 3
    k18: "1"
    k19: "1000"
    k20: "10"
    k21: "3"
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: lists and maps
spec:
  inputs:
  - l:
    - 3
    - 1
    - 3
    m:
      a:
        b: 1
      c: null
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << uniq inputs.l | quote >>
      k1: << inputs.l | sortAlpha | join "-" | quote >>
      k2: << has 3 inputs.l | quote >>
      k3: << keys inputs.m | sortAlpha | quote >>
      k4: << hasKey inputs.m "z" | quote >>
      k5: << get inputs "z" | default "d" | quote >>
      k6: << index inputs "z" | default "e" | quote >>
      k7: << dig "a" "b" 0 inputs.m | quote >>
      k8: << omit inputs.m "c" | toJson | quote >>
      k9: << index inputs.l 1 | quote >>
      k10: << len inputs.l | quote >>
      k11: << slice inputs.l 1 | quote >>
      k12: << inputs.m | quote >>
      k13: << toPrettyJson inputs.m | quote >>
      k14: << ternary 1 2 (empty inputs.m.c) | quote >>
      k15: << coalesce "" inputs.m.c "x" | quote >>
      k16: << fromJson "[1,2]" | first | quote >>
      k17: << (fromJson "{\"a\":1}").a | quote >>
      k18: << toRawJson "<" | quote >>
objects:
- apiVersion: v1
  data:
    k0: '[3 1]'
    k1: 1-3-3
    k2: "false"
    k3: '[a c]'
    k4: "false"
    k5: d
    k6: e
    k7: "1"
    k8: '{"a":{"b":1}}'
    k9: "1"
    k10: "3"
    k11: '[1 3]'
    k12: map[a:map[b:1] c:<nil>]
    k13: |-
      {
        "a": {
          "b": 1
        },
        "c": null
      }
    k14: "1"
    k15: x
    k16: "1"
    k17: "1"
    k18: '"<"'
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: a null prints as Go has it
spec:
  inputs:
  - m:
      c: null
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      a: "<< inputs.m.c >>"
objects:
- apiVersion: v1
  data:
    a: <no value>
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: slugify
spec:
  inputs:
  - b: 'Feat/Add_Thing #12 & more@home'
  resourcesTemplate: "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  namespace: apps\ndata:\n  k0: << slugify inputs.b | quote >>\n  k1: << inputs.b | slugify | trunc 8 | quote >>\n  k2: << slugify \"--It's \\\"so\\\"__\" | quote >>\n  k3: << slugify \"Größe Ærø déjà-vu Łódź — ok \U0001F680\" | quote >>\n  k4: << repeat 9 \"abcdefg \" | slugify | quote >>\n  k5: << repeat 70 \"a\" | slugify | quote >>\n  k6: << printf \"%s b\" (repeat 63 \"a\") | slugify | quote >>\n  k7: << slugify \"\" | quote >>\n"
objects:
- apiVersion: v1
  data:
    k0: feat-add_thing-12-and-moreathome
    k1: feat-add
    k2: its-so
    k3: grosse-aero-deja-vu-lodz-ok
    k4: abcdefg-abcdefg-abcdefg-abcdefg-abcdefg-abcdefg-abcdefg-abcdefg
    k5: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
    k6: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
    k7: ""
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: text beyond ASCII
spec:
  inputs:
  - s: "żółć 日本 \U0001F680"
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      a: << inputs.s >>
      b: é << inputs.s | upper >>
      c: << inputs.s | quote >>
objects:
- apiVersion: v1
  data:
    a: "żółć 日本 \U0001F680"
    b: "é ŻÓŁĆ 日本 \U0001F680"
    c: "żółć 日本 \U0001F680"
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: the provider of inline inputs
spec:
  inputs:
  - provider: mine
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << inputs.provider | toJson | quote >>
objects:
- apiVersion: v1
  data:
    k0: '{"apiVersion":"fluxcd.controlplane.io/v1","kind":"ResourceSet","name":"my-set","namespace":"apps"}'
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: lists, comments and other documents
spec:
  resourcesTemplate: |
    # only a comment
    ---
    ---
    apiVersion: v1
    kind: List
    items:
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: apps}}
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata: {}
    ---
    apiVersion: kustomize.config.k8s.io/v1beta1
    kind: Kustomization
    metadata: {name: k}
objects:
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: steps
spec:
  inputs:
  - "n": a
  - "n": b
  steps:
  - name: one
    resources:
    - apiVersion: v1
      kind: ConfigMap
      metadata:
        name: one-<< inputs.n >>
        namespace: apps
      data: {}
  - name: two
    timeout: 1m
    resourcesTemplate: |
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: a
        namespace: apps
objects:
- apiVersion: v1
  data: {}
  kind: ConfigMap
  metadata:
    name: one-a
    namespace: apps
- apiVersion: v1
  data: {}
  kind: ConfigMap
  metadata:
    name: one-b
    namespace: apps
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
---
case: permuting inline inputs
spec:
  inputStrategy:
    name: Permute
  inputs:
  - "n": a
  - "n": b
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: c-<< inputs.id >>
      namespace: apps
    data:
      "n": << inputs.my_set.n >>
      by: << inputs.my_set.provider.kind >>
objects:
- apiVersion: v1
  data:
    by: ResourceSet
    "n": a
  kind: ConfigMap
  metadata:
    name: c-248644351
    namespace: apps
- apiVersion: v1
  data:
    by: ResourceSet
    "n": b
  kind: ConfigMap
  metadata:
    name: c-248709888
    namespace: apps
---
case: providers by name
spec:
  inputs:
  - "n": a
  inputsFrom:
  - kind: ResourceSetInputProvider
    name: z
  - kind: ResourceSetInputProvider
    name: m
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: << inputs.n >>
      namespace: apps
    data:
      by: << inputs.provider.name >>
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: first
      namespace: apps
    data:
      by: << inputs.n >>
providers:
- apiVersion: fluxcd.controlplane.io/v1
  kind: ResourceSetInputProvider
  metadata:
    name: z
    namespace: apps
  spec:
    type: Static
    defaultValues:
      "n": c
- apiVersion: fluxcd.controlplane.io/v1
  kind: ResourceSetInputProvider
  metadata:
    name: m
    namespace: apps
  spec:
    type: Static
    defaultValues:
      "n": d
- apiVersion: fluxcd.controlplane.io/v1
  kind: ResourceSetInputProvider
  metadata:
    name: unused
    namespace: apps
  spec:
    type: Static
    defaultValues:
      "n": e
objects:
- apiVersion: v1
  data:
    by: my-set
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
- apiVersion: v1
  data:
    by: m
  kind: ConfigMap
  metadata:
    name: d
    namespace: apps
- apiVersion: v1
  data:
    by: z
  kind: ConfigMap
  metadata:
    name: c
    namespace: apps
- apiVersion: v1
  data:
    by: a
  kind: ConfigMap
  metadata:
    name: first
    namespace: apps
---
case: providers by selector
spec:
  inputsFrom:
  - kind: ResourceSetInputProvider
    selector:
      matchLabels:
        t: x
      matchExpressions:
      - key: e
        operator: NotIn
        values:
        - prod
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: << inputs.n >>
      namespace: apps
    data: {}
providers:
- apiVersion: fluxcd.controlplane.io/v1
  kind: ResourceSetInputProvider
  metadata:
    name: a
    namespace: apps
    labels:
      t: x
  spec:
    type: Static
    defaultValues:
      "n": a
- apiVersion: fluxcd.controlplane.io/v1
  kind: ResourceSetInputProvider
  metadata:
    name: b
    namespace: apps
    labels:
      t: x
      e: prod
  spec:
    type: Static
    defaultValues:
      "n": b
- apiVersion: fluxcd.controlplane.io/v1
  kind: ResourceSetInputProvider
  metadata:
    name: c
    namespace: apps
    labels:
      t: "y"
  spec:
    type: Static
    defaultValues:
      "n": c
- apiVersion: fluxcd.controlplane.io/v1
  kind: ResourceSetInputProvider
  metadata:
    name: d
    namespace: apps
    labels:
      t: x
      e: dev
  spec:
    type: Static
    defaultValues:
      "n": d
objects:
- apiVersion: v1
  data: {}
  kind: ConfigMap
  metadata:
    name: a
    namespace: apps
- apiVersion: v1
  data: {}
  kind: ConfigMap
  metadata:
    name: d
    namespace: apps
---
case: permuting providers
spec:
  inputStrategy:
    name: Permute
  inputs:
  - "n": a
  - "n": b
  inputsFrom:
  - kind: ResourceSetInputProvider
    name: git.tags-1
  - kind: ResourceSetInputProvider
    name: a
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: c-<< inputs.id >>
      namespace: apps
    data:
      v: << inputs.my_set.n >><< inputs.git_tags_1.t >><< inputs.a.t >>
providers:
- apiVersion: fluxcd.controlplane.io/v1
  kind: ResourceSetInputProvider
  metadata:
    name: git.tags-1
    namespace: apps
  spec:
    type: Static
    defaultValues:
      t: v1
- apiVersion: fluxcd.controlplane.io/v1
  kind: ResourceSetInputProvider
  metadata:
    name: a
    namespace: apps
  spec:
    type: Static
    defaultValues:
      t: v2
objects:
- apiVersion: v1
  data:
    v: av1v2
  kind: ConfigMap
  metadata:
    name: c-1919223930
    namespace: apps
- apiVersion: v1
  data:
    v: bv1v2
  kind: ConfigMap
  metadata:
    name: c-1920403579
    namespace: apps
---
case: permuting without inline inputs
spec:
  inputStrategy:
    name: Permute
  inputsFrom:
  - kind: ResourceSetInputProvider
    name: a
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: c-<< inputs.id >>
      namespace: apps
    data:
      v: << inputs.a.t >>
providers:
- apiVersion: fluxcd.controlplane.io/v1
  kind: ResourceSetInputProvider
  metadata:
    name: a
    namespace: apps
  spec:
    type: Static
    defaultValues:
      t: v2
objects:
- apiVersion: v1
  data:
    v: v2
  kind: ConfigMap
  metadata:
    name: c-30408911
    namespace: apps
---
case: a missing key
spec:
  inputs:
  - a: b
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << inputs.z | quote >>
objects: null
---
case: a missing key with a default
spec:
  inputs:
  - a: b
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << inputs.z | default "d" | quote >>
objects: null
---
case: a missing key in a condition
spec:
  inputs:
  - m: {}
  resourcesTemplate: |-
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    << if inputs.m.z >>data: {}<< end >>
objects: null
---
case: a missing key in a range
spec:
  inputs:
  - l:
    - {}
  resourcesTemplate: |-
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    << range inputs.l >># << .z >><< end >>
objects: null
---
case: inline inputs have no id
spec:
  inputs:
  - a: b
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << inputs.id | quote >>
objects: null
---
case: no inputs at all
spec:
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: << inputs.n >>
      namespace: apps
    data: {}
objects: null
---
case: the dot is not the inputs
spec:
  inputs:
  - a: b
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << .a | quote >>
objects: null
---
case: helm's lookup
spec:
  inputs:
  - a: b
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << lookup "v1" "Secret" "" "" | quote >>
objects: null
---
case: helm's tpl
spec:
  inputs:
  - a: b
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << tpl "a" . | quote >>
objects: null
---
case: the environment
spec:
  inputs:
  - a: b
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << env "HOME" | quote >>
objects: null
---
case: fail
spec:
  inputs:
  - a: b
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      k0: << fail "stop" | quote >>
objects: null
---
case: an open action
spec:
  inputs:
  - a: b
  resourcesTemplate: |-
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data: << inputs.a
objects: null
---
case: an open block
spec:
  inputs:
  - a: b
  resourcesTemplate: |-
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    << if inputs.a >>
objects: null
---
case: an end too many
spec:
  inputs:
  - a: b
  resourcesTemplate: |-
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    << end >>
objects: null
---
case: a merge key
spec:
  inputs:
  - a: b
  resourcesTemplate: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      <<: {a: b}
objects: null
---
case: broken YAML
spec:
  inputs:
  - a: 'x: y: z'
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a
      namespace: apps
    data:
      a: << inputs.a >>
objects: null
---
case: one object in two steps
spec:
  steps:
  - name: a
    resources:
    - apiVersion: v1
      kind: ConfigMap
      metadata:
        name: a
        namespace: apps
      data: {}
  - name: b
    resources:
    - apiVersion: v1
      kind: ConfigMap
      metadata:
        name: a
        namespace: apps
      data: {}
objects: null
---
case: steps beside resources
spec:
  steps:
  - name: a
    resources:
    - apiVersion: v1
      kind: ConfigMap
      metadata:
        name: a
        namespace: apps
      data: {}
  resources:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: b
      namespace: apps
    data: {}
objects: null
