<?xml version="1.0" encoding="UTF-8"?>
<archive xmlns="http://rs.tdwg.org/dwc/text/" metadata="eml.xml">
{%- for name, table in tables.items() %}{% set tag = "core" if loop.first else "extension" %}
  <{{ tag }} rowType="http://rs.tdwg.org/dwc/terms/{{ name }}" encoding="UTF-8" fieldsTerminatedBy="," linesTerminatedBy="\n" fieldsEnclosedBy="&quot;" ignoreHeaderLines="1">
    <files><location>{{ name|lower }}.csv</location></files>
    <{{ "id" if loop.first else "coreid" }} index="{{ table.columns.get_loc('eventID') }}"/>
    {%- for term in table.columns %}
    <field index="{{ loop.index0 }}" term="http://rs.tdwg.org/dwc/terms/{{ term }}"/>
    {%- endfor %}
  </{{ tag }}>
{%- endfor %}
</archive>
