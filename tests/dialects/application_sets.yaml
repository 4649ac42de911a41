# What the real controller makes of these is in application_sets.json, which compare/application_sets.py writes.
files:
  app/README: ""
  apps/One_A/README: ""
  apps/two/README: ""
  apps/two/deep/README: ""
  apps/old/README: ""
  apps/.hidden/README: ""
  overlays/dev/web/README: ""
  overlays/prod/web/README: ""
  overlays/prod/db/README: ""
  env/dev/config.json: '{"name": "dev", "app": {"replicas": 1, "ratio": 0.5, "on": true, "ports": [80, 443], "none": null}}'
  env/prod/config.json: '{"name": "prod", "app": {"replicas": 3, "ratio": 1.5, "on": false, "ports": [443], "none": null}}'
  env/prod/eu/config.json: '[{"name": "eu1", "app": {"replicas": 2}}, {"name": "eu2", "app": {"replicas": 4}}]'
  charts.yaml: "key: {components: [{name: a, version: '1.10', on: yes}, {name: b, version: 2.0.0, n: 7}]}"
objects:
- apiVersion: v1
  kind: Secret
  metadata:
    name: dev
    namespace: argocd
    labels: {argocd.argoproj.io/secret-type: cluster, env: dev, region: eu}
    annotations: {addons_path: addons/, example.com/team: a}
  stringData: {name: Dev_1, server: "https://127.0.0.1:11", config: "{}"}
- apiVersion: v1
  kind: Secret
  metadata:
    name: prod
    namespace: argocd
    labels: {argocd.argoproj.io/secret-type: cluster, env: prod, big: "true"}
    annotations: {addons_path: other/}
  stringData: {name: prod, server: "https://127.0.0.1:12", project: default, config: "{}"}
- apiVersion: v1
  kind: Secret
  metadata: {name: token, namespace: argocd}
  stringData: {token: the-token}
answers:
  /api/v3/repos/o/r/pulls: &pulls
  - {number: 1, title: "Fix: a & b", head: {ref: feature/Big_Thing, sha: "0123456789abcdef"}, base: {ref: main}, user: {login: ada}, labels: [{name: preview}, {name: b}]}
  - {number: 2, title: WIP, head: {ref: "Über/it's-a-very-long-name-of-a-branch-that-goes-on-and-on@home", sha: abc}, base: {ref: release/1.0}, user: {login: bob}, labels: []}
  /api/v3/repos/o/r/pulls#2:
  - {number: 3, title: Third, head: {ref: fix, sha: fedcba9876543210}, base: {ref: main}, user: {login: ada}, labels: [{name: preview}]}
  /api/v1/version: {version: 1.24.0}
  /api/v1/repos/o/r/pulls: *pulls
  /api/v4/projects/g%2Fp/merge_requests:
  - {id: 70, iid: 7, title: Seven, source_branch: a_b, target_branch: main, sha: "1234567890", author: {username: ada}, labels: [x]}
  /rest/api/1.0/projects/P/repos/r/pull-requests:
    isLastPage: false
    nextPageStart: 5
    values: [{id: 4, title: Four, fromRef: {displayId: four, latestCommit: "4444444444"}, toRef: {displayId: main}, author: {user: {name: ada}}}]
  /rest/api/1.0/projects/P/repos/r/pull-requests#5:
    isLastPage: true
    values: [{id: 5, title: Five, fromRef: {displayId: five, latestCommit: "5555555555"}, toRef: {displayId: main}, author: {user: {name: bob}}}]
  /2.0/repositories/o/r/pullrequests: &cloud
    values: [{id: 6, title: Six, source: {branch: {name: six}, commit: {hash: "666666666666"}}, destination: {branch: {name: main}}, author: {nickname: ada}}]
  /2.0/repositories/o/r/pullrequests/: *cloud
  /api/v3/orgs/o/repos:
  - {id: 1, name: shop, owner: {login: o}, default_branch: main, ssh_url: "git@h:o/shop.git", clone_url: "https://h/o/shop.git", topics: [deploy, web]}
  - {id: 2, name: empty, owner: {login: o}, default_branch: main, ssh_url: "git@h:o/empty.git", clone_url: "https://h/o/empty.git"}
  - {id: 3, name: old, owner: {login: o}, default_branch: trunk, ssh_url: "git@h:o/old.git", clone_url: "https://h/o/old.git", archived: true}
  /api/v3/repos/o/shop/branches/main: &main {name: main, commit: {sha: "aaaaaaaaaa", id: "aaaaaaaaaa"}}
  /api/v3/repos/o/old/branches/trunk: {name: trunk, commit: {sha: "bbbbbbbbbb"}}
  /api/v3/repos/o/shop/branches: [*main, {name: Feature/X, commit: {sha: "cccccccccc"}}, {name: other, commit: {sha: "dddddddddd"}}]
  /api/v3/repos/o/shop/contents/deploy?ref=Feature/X: [{name: a.yaml, type: file}]
  /api/v3/repos/o/shop/contents/deploy?ref=main: [{name: a.yaml, type: file}]
  /api/v3/repos/o/shop/contents/off?ref=main: {name: "off", type: file}
  /api/v1/orgs/o/repos: [{id: 1, name: shop, owner: {login: o}, default_branch: main, ssh_url: "git@h:o/shop.git", html_url: "https://h/o/shop"}]
  /api/v1/repos/o/shop/labels: [{id: 1, name: bug}]
  /api/v1/repos/o/shop/branches/main: *main
  /api/v4/groups/g/projects:
  - {id: 9, path: p, namespace: {full_path: g/sub}, default_branch: main, ssh_url_to_repo: "git@h:g/sub/p.git", http_url_to_repo: "https://h/g/sub/p.git", topics: [t]}
  /api/v4/projects/9/repository/branches/main: *main
---
list-tags:
  generators: [{list: {elements: [{k: a, values: {v: "1"}}, {k: b, values: {v: "{{k}}"}}]}}]
  name: "{{k}}"
  shows: {a: "{{ values.v }} {{gone}} {{}} {{{k}}} {{k}}}", "key-{{k}}": "{{.k}}"}
list-yaml-tags:
  generators: [{list: {elements: [{k: a}], elementsYaml: "- {k: b, count: 2, deep: {x: z}}"}}]
  name: "{{k}}"
  shows: {a: "{{count}} {{deep.x}}"}
list-empty-element:
  generators: [{list: {elements: [{}]}}]
list-selector:
  goTemplate: true
  generators:
  - list: {elements: [{k: a, d: {t: "x/y z"}, c: 1}, {k: b, d: {t: w}, c: 1}, {k: c, d: {t: "x/y z"}, c: 2}, {k: d, d: {t: "x/y z"}, c: 1, off1: true}]}
    selector:
      matchLabels: {d.t: "x/y z"}
      matchExpressions: [{key: c, operator: In, values: ["1"]}, {key: off1, operator: DoesNotExist}]
  name: "{{.k}}"
two-kinds-in-one-entry:
  generators: [{list: {elements: [{nameNormalized: listed}]}, clusters: {selector: {matchLabels: {env: dev}}}}]
  name: "{{nameNormalized}}"
git-folders:
  generators:
  - git: {repoURL: $URL, revision: HEAD, directories: [{path: "apps/*"}, {path: apps/old, exclude: true}], pathParamPrefix: p, values: {v: "<{{p.path[1]}}>"}}
  name: "{{p.path.basenameNormalized}}"
  shows: {a: "{{p.path}} {{p.path[0]}} {{p.path.basename}} {{values.v}}"}
git-files-tags:
  generators: [{git: {repoURL: $URL, revision: main, files: [{path: "env/*/config.json"}, {path: "env/dev/*", exclude: true}]}}]
  name: "{{name}}"
  shows: {a: "{{app.replicas}} {{app.ratio}} {{app.on}} {{app.ports.0}} {{app.none}} {{path}} {{path.filename}} {{path.filenameNormalized}} {{path[1]}}"}
git-files-go:
  goTemplate: true
  generators:
  - git: {repoURL: $URL, revision: HEAD, files: [{path: "env/**/config.json"}], values: {v: "{{.path.basename | upper}}"}}
    selector: {matchExpressions: [{key: app.replicas, operator: NotIn, values: ["4"]}]}
  name: "{{.name}}"
  shows: {all: "{{toJson .}}", a: '{{index .values "gone"}}|{{.values.gone}}|{{.app.none}}|{{.app.ports}}'}
clusters-tags:
  generators: [{clusters: {values: {v: "{{name}}/{{metadata.labels.env}}", w: "{{values.v}}"}}}]
  name: "{{nameNormalized}}"
  shows: {a: "{{name}} {{project}} {{metadata.annotations.example.com/team}} {{values.v}} {{values.w}}"}
  template: {spec: {destination: {server: "{{server}}"}}}
clusters-go:
  goTemplate: true
  generators: [{clusters: {}}]
  name: "{{.nameNormalized}}"
  shows: {a: "{{.metadata.labels.env}}|{{.metadata.labels.region}}|{{.metadata.labels.region | default `none`}}|{{.project}}"}
clusters-labels-are-texts:
  goTemplate: true
  goTemplateOptions: [missingkey=error]
  generators: [{clusters: {selector: {matchExpressions: [{key: env, operator: Exists}]}}}]
  name: "{{.name | normalize}}"
  shows:
    a: '{{index .metadata.labels "region"}}|{{index .metadata "annotations" "example.com/team" | upper}}|{{index . "gone"}}'
    b: '{{$l := .metadata.labels}}{{if eq (index $l "big") "true"}}big{{end}}{{range $k, $v := $l}} {{$k}}={{$v}}{{end}}'
clusters-not-in:
  generators: [{clusters: {selector: {matchExpressions: [{key: env, operator: NotIn, values: [prod]}]}}}]
  name: "{{nameNormalized}}"
clusters-by-type:
  generators: [{clusters: {selector: {matchLabels: {argocd.argoproj.io/secret-type: cluster}}}}]
  name: "{{nameNormalized}}"
clusters-post-selector:
  goTemplate: true
  generators: [{clusters: {}, selector: {matchExpressions: [{key: metadata.labels.env, operator: NotIn, values: [dev]}]}}]
  name: "{{.nameNormalized}}"
clusters-flat:
  goTemplate: true
  generators: [{clusters: {flatList: true, values: {v: "{{.name}}!"}}}]
  shows: {a: "{{$all := list}}{{range .clusters}}{{$all = append $all .values.v}}{{end}}{{sortAlpha $all}}"}
clusters-none:
  generators: [{clusters: {selector: {matchLabels: {env: none}}}}]
matrix-tags:
  generators:
  - matrix:
      generators:
      - clusters: {selector: {matchExpressions: [{key: env, operator: Exists}]}}
      - git: {repoURL: $URL, revision: HEAD, directories: [{path: "overlays/{{metadata.labels.env}}/*"}], values: {v: "{{name}} {{path}}"}}
  name: "{{nameNormalized}}-{{path.basename}}"
  shows: {a: "{{values.v}}"}
matrix-go-values:
  goTemplate: true
  goTemplateOptions: [missingkey=error]
  generators:
  - matrix:
      generators:
      - list: {elements: [{env: dev, own: true}, {env: prod, own: true}]}
      - clusters:
          selector: {matchLabels: {env: "{{.env}}"}}
          values: {first: "{{.env | upper}}", second: "{{.name | upper}}", either: "{{if .own}}{{.env}}{{else}}{{.server}}{{end}}{{`{{.name}}`}}"}
    selector: {matchLabels: {env: dev}}
  - matrix:
      generators:
      - list: {elements: [{env: prod, on1: true}, {env: other, on1: true, extra: e}]}
      - clusters: {selector: {matchLabels: {env: prod}}, values: {v: '{{if index . "extra"}}{{.extra}}{{else}}{{.name}}{{end}}'}}
  name: "{{.env}}"
  shows: {a: "{{toJson .values}}"}
matrix-first-wins:
  goTemplate: true
  generators:
  - matrix:
      generators:
      - list: {elements: [{a: first, e: "", l: [], m: {x: 1, z: null}, s: {k: v}, t: 1}]}
      - list: {elements: [{a: second, e: full, l: [1], m: {x: 2, w: 2, z: 2}, s: text, t: {k: v}, b: "{{.a}}"}]}
  shows: {a: "{{toJson .}}"}
matrix-conflict:
  generators: [{matrix: {generators: [{list: {elements: [{a: "1"}]}}, {list: {elements: [{a: "2"}]}}]}}]
matrix-of-three:
  generators: [{matrix: {generators: [&one {list: {elements: [{a: "1"}]}}, *one, *one]}}]
matrix-elements-from-a-file:
  goTemplate: true
  generators:
  - matrix:
      generators:
      - git: {repoURL: $URL, revision: HEAD, files: [{path: charts.yaml}]}
      - list: {elements: [], elementsYaml: "{{ .key.components | toJson }}"}
  name: "{{.name}}"
  shows: {a: '{{omit . "key" | toJson}}'}
matrix-nested:
  generators:
  - matrix:
      generators:
      - list: {elements: [{a: a1}, {a: a2}]}
        selector: {matchLabels: {a: a2}}
      - matrix:
          generators:
          - list: {elements: [{b: "{{a}}b1"}, {b: b2}, {b: b3}]}
            selector: {matchExpressions: [{key: b, operator: NotIn, values: [b3]}]}
          - list: {elements: [{c: "{{a}}{{b}}"}]}
      template:
        metadata: {labels: {own: "{{a}}"}}
        spec: {project: "", destination: {namespace: "{{b}}"}}
  name: "{{c}}"
matrix-too-deep:
  generators: [{matrix: {generators: [*one, {matrix: {generators: [*one, {matrix: {generators: [*one, *one]}}]}}]}}]
merge-tags:
  generators:
  - merge:
      mergeKeys: [server]
      generators:
      - clusters: {values: {version: "1", kafka: "no"}}
      - clusters: {selector: {matchLabels: {env: prod}}, values: {version: "2"}}
      - list: {elements: [{server: "https://127.0.0.1:11", values.kafka: "yes"}, {server: nowhere, values.kafka: "yes"}]}
  name: "{{nameNormalized}}"
  shows: {a: "{{values.version}} {{values.kafka}}"}
merge-go:
  goTemplate: true
  generators:
  - merge:
      mergeKeys: [name, project]
      generators:
      - clusters: {values: {version: "1", kafka: "no"}}
      - clusters: {selector: {matchLabels: {env: prod}}, values: {version: "2", kafka: ""}}
  name: "{{.nameNormalized}}"
  shows: {a: '{{toJson .values}}|{{index .values "gone"}}'}
merge-deep:
  goTemplate: true
  generators:
  - merge:
      mergeKeys: [k]
      generators:
      - list: {elements: [{k: a, m: {x: 1, l: [1, 2], f: true}}, {k: b}]}
      - list: {elements: [{k: a, m: {l: [3], f: false, w: null}}]}
  name: "{{.k}}"
  shows: {a: "{{toJson .}}"}
merge-in-matrix:
  generators:
  - matrix:
      generators:
      - merge:
          mergeKeys: [nameNormalized]
          generators:
          - clusters: {values: {env: dev}}
          - list: {elements: [{nameNormalized: prod, values.env: prod}]}
      - git: {repoURL: $URL, revision: HEAD, directories: [{path: "overlays/{{values.env}}/*"}]}
  name: "{{nameNormalized}}-{{path.basename}}"
  shows: {a: "{{path}}"}
merge-of-a-matrix:
  generators:
  - merge:
      mergeKeys: [a, b]
      generators:
      - matrix: {generators: [{list: {elements: [{a: a1}, {a: a2}]}}, {list: {elements: [{b: b1, v: usual}]}}]}
      - list: {elements: [{a: a2, b: b1, v: special}]}
  name: "{{a}}"
  shows: {a: "{{v}}"}
merge-duplicates:
  generators: [{merge: {mergeKeys: [a], generators: [*one, {list: {elements: [{a: "1"}, {a: "1", b: b}]}}]}}]
merge-nested-key:
  goTemplate: true
  generators: [{merge: {mergeKeys: [values.v], generators: [{clusters: {values: {v: "{{.name}}"}}}, *one]}}]
  name: "{{.nameNormalized}}"
go-missing:
  goTemplate: true
  generators: [&sample {list: {elements: [{s: Some_Text.here, i: 3, f: 1.5, l: [b, a], m: {k: v, e: ""}, none: null}]}}]
  shows:
    a: "{{.gone}}|{{.gone.deeper.still}}|{{.none}}|{{default `d` .gone.x}}|{{if .gone.x}}yes{{else}}no{{end}}|{{$.m.gone}}"
    b: '{{hasKey .gone "x"}}|{{range .gone}}x{{else}}none{{end}}|{{with .m}}{{.k}}{{$.s}}{{end}}|{{hasKey . "none"}}|{{index .m "gone"}}'
go-zero:
  goTemplate: true
  goTemplateOptions: [missingkey=error, missingkey=zero]
  generators: [{clusters: {selector: {matchLabels: {env: prod}}}}]
  shows: {a: "{{.gone}}|{{.metadata.labels.gone}}|{{.metadata.labels.env}}"}
go-strict-condition:
  goTemplate: true
  goTemplateOptions: [missingkey=error]
  generators: [*sample]
  shows: {a: "{{if .gone}}a{{end}}"}
go-strict-default:
  goTemplate: true
  goTemplateOptions: [missingkey=error]
  generators: [*sample]
  shows: {a: "{{.m.gone | default `a`}}"}
go-strict:
  goTemplate: true
  goTemplateOptions: [missingkey=error]
  generators: [*sample]
  shows:
    a: '{{.m.e}}|{{dig "m" "gone" "d" .}}|{{and (hasKey . "gone") .gone}}|{{(split "_" .s)._1}}|{{(semver "1.2.3").Minor}}'
    b: '{{$v := semver "1.2.3"}}{{$v.Compare (semver "2.0.0")}}|{{semver "1.0.0" | $v.GreaterThan}}|{{(dict "a" .m).a.k}}'
go-syntax:
  goTemplate: true
  generators: [*sample]
  shows:
    a: "{{/* }} a comment */}} a {{- /* trimmed */ -}} b {{- .i -}} c {{`{{.s}}`}} {{\"}}\"}} {{'a'}} {{-3}} {{1e3}} {"
    b: '{{define "t"}}<{{.k}}{{$.k}}>{{end}}{{template "t" .m}}{{block "b" .s}}{{.}}{{end}}'
    c: '{{define "t"}}other{{end}}{{template "t"}}{{range $i, $e := .l}}{{if eq $i 0}}{{continue}}{{else if $e}}{{$e}}{{end}}{{end}}'
    d: "{{$x := .m.k}}{{if .s}}{{$x = index .l 1}}{{end}}{{$x}}\n{{ printf \"%s-%v\"\n .s .f }}"
go-functions-of-argo:
  goTemplate: true
  generators: [*sample]
  shows:
    normalize: '{{normalize .s}}|{{"-Ünï code.-" | normalize}}|{{.s | normalize | upper}}'
    slugify: '{{slugify .s}}|{{.s | slugify 11}}|{{slugify 11 false .s}}|{{slugify 3 .s}}|{{slugify 9 true .s}}|{{repeat 9 "long_one&" | slugify}}|{{slugify 10 false .s}}'
    yaml: '{{toYaml .}}|{{(fromYaml "a: {b: yes}").a.b}}|{{"[1, a]" | fromYamlArray | last}}|{{fromYaml "Error: mine"}}|{{fromYaml ""}}'
    json: '{{fromJson "[1, 2]"}}|{{(fromJson "{\"a\": 1}").a}}|{{fromJson "bad"}}|{{"3" | fromJson}}|{{toPrettyJson .l}}'
go-functions-of-sprig:
  goTemplate: true
  generators: [*sample]
  shows:
    text: '{{kebabcase .s}}|{{snakecase "aB"}}|{{trunc 4 .s | lower}}|{{b64enc .s}}|{{sha256sum .s | trunc 6}}|{{regexReplaceAll "[_.]" .s "-"}}|{{quote .i}}|{{.s | replace "_" "+" | indent 2}}'
    numbers: '{{add .i "010"}}|{{mulf .f 2}}|{{int .f}}|{{until 3}}|{{eq .i 3.0}}|{{ternary "a" "b" (gt .f 1.0)}}'
    lists: '{{sortAlpha .l | join ","}}|{{slice .l 1}}|{{has "a" .l}}|{{concat .l .l | uniq}}|{{merge (dict "k" "z") .m}}|{{keys .m | sortAlpha}}|{{coalesce .m.e .s}}'
    other: '{{semverCompare "^1" "1.2.0"}}|{{(urlParse "https://h:1/p").host}}|{{base "a/b"}}|{{toDate "2006-01-02" "2020-03-04" | date "06/01"}}|{{kindOf .i}}'
go-bad-yaml:
  goTemplate: true
  generators: [*sample]
  shows: {a: '{{fromYaml "[a"}}'}
go-bad-yaml-list:
  goTemplate: true
  generators: [*sample]
  shows: {a: '{{fromYamlArray "a: b"}}'}
go-no-host-names:
  goTemplate: true
  generators: [*sample]
  shows: {a: '{{getHostByName "localhost"}}'}
go-nothing-of-helm:
  goTemplate: true
  generators: [*sample]
  shows: {a: '{{tpl "a" .}}'}
values-object:
  goTemplate: true
  generators: [*sample]
  values: {"{{.m.k}}": ["{{.i}}", 2, {a: true}], dropped: null}
generator-template:
  generators:
  - list:
      elements: [{k: a}]
      template:
        metadata: {annotations: {a: own, c: "{{k}}"}, finalizers: [example.com/own]}
        spec: {project: "", destination: {}, source: {repoURL: "", path: "apps/{{k}}"}, syncPolicy: {syncOptions: [A=b], automated: {enabled: false}}}
  shows: {a: usual, b: usual}
  template: {spec: {syncPolicy: {syncOptions: [C=d, E=f], automated: {prune: true}}}}
patch:
  goTemplate: true
  generators: [{list: {elements: [{k: a, auto: true, files: [x, z]}, {k: b, auto: false, files: [w]}]}}]
  name: "{{.k}}"
  shows: {gone: soon, stays: here}
  values: {a: 1, m: {b: 2}}
  templatePatch: |
    metadata:
      annotations: {gone: null}
      finalizers: [example.com/more]
    spec:
      project: other
      source:
        helm:
          valuesObject: {more: 3}
          valueFiles:
          {{- range .files }}
          - {{ . }}.yaml
          {{- end }}
    {{- if .auto }}
      syncPolicy: {automated: {prune: true}}
    {{- end }}
patch-directives:
  generators: [*one]
  shows: {a: b}
  template: {metadata: {labels: {a: b}, finalizers: [example.com/a, example.com/b]}}
  templatePatch: |
    {"metadata": {"annotations": {"$patch": "replace", "c": "{{a}}"}, "labels": {"$patch": "delete"},
                  "$deleteFromPrimitiveList/finalizers": ["example.com/a"]}}
preserved:
  generators: [*one]
  syncPolicy: {preserveResourcesOnDeletion: true}
  preservedFields: {annotations: [a]}
  ignoreApplicationDifferences: [{jsonPointers: [/spec/syncPolicy]}]
  applyNestedSelectors: true
pulls-github:
  goTemplate: true
  generators: [{pullRequest: {github: {api: $API, owner: o, repo: r, tokenRef: &token {secretName: token, key: token}}, values: {v: "{{.branch}}!"}}}]
  name: "{{.number}}"
  shows: {a: '{{omit . "labels" | toJson}} {{.labels}}'}
pulls-labels:
  generators: [{pullRequest: {github: {api: $API/api/v3/, owner: o, repo: r, labels: [preview, b]}, requeueAfterSeconds: 60}}]
  name: "{{number}}"
  shows: {a: "{{labels}} {{head_short_sha}} {{head_short_sha_7}}"}
pulls-filters:
  generators:
  - pullRequest:
      github: {api: $API, owner: o, repo: r}
      filters: [{branchMatch: ^f, titleMatch: ^Third}, {targetBranchMatch: release}]
  name: "{{number}}"
pulls-gitea:
  generators: [{pullRequest: {gitea: {api: $API/, owner: o, repo: r, labels: [preview], tokenRef: *token}}}]
  name: "{{number}}"
  shows: &request {a: "{{title}} {{branch}} {{branch_slug}} {{target_branch}} {{head_sha}} {{author}}"}
pulls-gitlab:
  generators: [{pullRequest: {gitlab: {api: $API, project: g/p, pullRequestState: opened, tokenRef: *token}}}]
  name: "{{number}}"
  shows: *request
pulls-bitbucket-server:
  generators: [{pullRequest: {bitbucketServer: {api: $API, project: P, repo: r, basicAuth: {username: ada, passwordRef: *token}}}}]
  name: "{{number}}"
  shows: *request
pulls-bitbucket:
  generators: [{pullRequest: {bitbucket: {api: $API/2.0, owner: o, repo: r, bearerToken: {tokenRef: *token}}}}]
  name: "{{number}}"
  shows: *request
pulls-absent:
  generators: [{pullRequest: {github: {api: $API, owner: o, repo: gone}}}]
pulls-no-token:
  generators: [{pullRequest: {github: {api: $API, owner: o, repo: r, tokenRef: {secretName: token, key: gone}}}}]
  name: "{{number}}"
pulls-of-each-repository:
  generators:
  - matrix:
      generators:
      - list: {elements: [{repo: r}, {repo: gone}]}
      - pullRequest: {github: {api: $API, owner: o, repo: "{{repo}}", labels: [preview]}, continueOnRepoNotFoundError: true}
  name: "{{repo}}-{{number}}"
repositories-github:
  generators: [{scmProvider: {github: {api: $API, organization: o}, values: {v: "{{repository}}!"}}}]
  name: "{{repository}}"
  shows: &repository {a: "{{organization}} {{url}} {{branch}} {{sha}} {{short_sha}} {{short_sha_7}} {{labels}} {{values.v}}"}
repositories-filters:
  generators:
  - scmProvider:
      cloneProtocol: https
      github: {api: $API, organization: o, allBranches: true}
      filters: [{labelMatch: ^deploy$}, {repositoryMatch: ^sh, pathsExist: [deploy/], pathsDoNotExist: ["off"]}, {branchMatch: ^oth}]
  name: "{{branchNormalized}}"
  shows: *repository
repositories-gitea:
  goTemplate: true
  generators: [{scmProvider: {cloneProtocol: https, gitea: {api: $API, owner: o}}}]
  shows: {a: "{{.repository_id}} {{.url}} {{.labels}} {{.sha}}"}
repositories-gitlab:
  generators: [{scmProvider: {gitlab: {api: $API, group: g, includeSubgroups: true}}}]
  name: "{{repository}}"
  shows: *repository
